//! The trace's file. It has each event once the call's part of the recorder is done with it, so a
//! rank may hang or be killed at any time.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Release;

use whyhang_recorder_arch::page_size;
use whyhang_trace::{Header, Sink, TraceState};

use crate::sys::{Errno, File, Mapping};

const BUFFER_BYTES: usize = 4096;
/// Windows double from the first size to the last. The first is that of the largest pages.
const WINDOW_BYTES: [usize; 2] = [64 << 10, 1 << 20];

pub struct TraceFile {
    file: File,
    /// None where mapping is not safe. Each commit then takes system calls.
    mapped: Option<Mapped>,
    limit: u64,
    /// Where the buffer's first byte belongs.
    offset: u64,
    failure: Option<TraceState>,
    used: usize,
    buffer: [u8; BUFFER_BYTES],
}

struct Mapped {
    header: Mapping,
    window: Mapping,
    window_offset: u64,
}

fn reason(error: Errno) -> TraceState {
    match error {
        Errno::NO_SPACE | Errno::OVER_QUOTA => TraceState::DiskFull,
        Errno::TOO_LARGE => TraceState::SizeLimit,
        _ => TraceState::WriteFailed,
    }
}

impl Mapped {
    fn of(file: &File) -> Option<Self> {
        file.is_safe_to_map().then_some(())?;
        Some(Self {
            header: file.map(0, Header::SIZE).ok()?,
            window: file.map(0, WINDOW_BYTES[0]).ok()?,
            window_offset: 0,
        })
    }

    #[inline(always)]
    fn write_at(
        &mut self,
        file: &File,
        bytes: &[u8],
        offset: u64,
        limit: u64,
    ) -> Result<(), Errno> {
        let start = (offset - self.window_offset) as usize;
        match self.window.bytes().get_mut(start..start + bytes.len()) {
            Some(place) => place.copy_from_slice(bytes),
            None => self.write_in_next_window(file, bytes, offset, limit)?,
        }
        Ok(())
    }

    #[cold]
    fn write_in_next_window(
        &mut self,
        file: &File,
        bytes: &[u8],
        offset: u64,
        limit: u64,
    ) -> Result<(), Errno> {
        let start = offset & !(page_size() as u64 - 1);
        let length = (2 * self.window.bytes().len()).min(WINDOW_BYTES[1]);
        self.window = file.map(start, length.min((limit - start) as usize))?;
        self.window_offset = start;
        let place = self
            .window
            .bytes()
            .iter_mut()
            .skip((offset - start) as usize);
        place.zip(bytes).for_each(|(to, from)| *to = *from);
        Ok(())
    }
}

impl TraceFile {
    pub fn create(path: &CStr, header: Header, limit: u64) -> Result<Self, Errno> {
        let file = File::create(path)?;
        file.write_at(&header.to_bytes(), 0)?;
        Ok(Self {
            mapped: (limit >= WINDOW_BYTES[0] as u64)
                .then(|| Mapped::of(&file))
                .flatten(),
            file,
            limit,
            offset: header.length,
            failure: None,
            used: 0,
            buffer: [0; BUFFER_BYTES],
        })
    }

    #[cold]
    #[inline(never)]
    fn make_room(&mut self) {
        self.flush();
    }

    #[inline(always)]
    fn flush(&mut self) {
        let bytes = &self.buffer[..core::mem::take(&mut self.used).min(BUFFER_BYTES)];
        let (offset, end) = (self.offset, self.offset + bytes.len() as u64);
        let written = match &mut self.mapped {
            _ if self.failure.is_some() => return,
            _ if end > self.limit => Err(Errno::TOO_LARGE),
            Some(mapped) => mapped.write_at(&self.file, bytes, offset, self.limit),
            None => self.file.write_at(bytes, offset),
        };
        (self.offset, self.failure) = (end, written.err().map(reason));
    }

    /// Makes the events since the last commit a part of the trace: all of them, or none.
    #[inline(never)]
    pub fn commit(&mut self) -> Result<(), TraceState> {
        if self.used == 0 {
            return Ok(());
        }
        self.flush();
        self.failure.map_or(Ok(()), Err)?;
        let Some(mapped) = &mut self.mapped else {
            let (length, place) = (self.offset.to_le_bytes(), Header::LENGTH_OFFSET as u64);
            return self.file.write_at(&length, place).map_err(reason);
        };
        if let Some(length) = mapped.header.word_at(Header::LENGTH_OFFSET) {
            length.store(self.offset.to_le(), Release);
        }
        Ok(())
    }

    /// If even this fails, the trace stays open, which is not whole either.
    pub fn set_state(&mut self, state: TraceState) {
        let (state, place) = (state as u32, Header::STATE_OFFSET);
        match (self.mapped.as_mut()).and_then(|mapped| mapped.header.half_word_at(place)) {
            Some(field) => field.store(state.to_le(), Release),
            None => drop(self.file.write_at(&state.to_le_bytes(), place as u64)),
        }
    }
}

impl Sink for TraceFile {
    #[inline(always)]
    fn put(&mut self, byte: u8) {
        if self.used >= BUFFER_BYTES {
            self.make_room();
        }
        let at = self.used % BUFFER_BYTES;
        (self.buffer[at], self.used) = (byte, at + 1);
    }
}

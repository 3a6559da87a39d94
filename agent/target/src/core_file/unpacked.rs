//! What is kept of a compressed core, which cannot be read from the middle.
//!
//! It is unpacked once, into a temporary file that has no name and so cannot be left behind.
//! Nearly all of a large core is arrays of numbers, which no report needs. So the file gets the
//! small mappings and both ends of the large ones, where stacks and young heaps lie, and from
//! between those ends the pages that hold pointers.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use super::layout::CoreLayout;
use crate::memory::PAGE;

/// For each of the notes, the ends and the pages with pointers.
#[cfg(not(test))]
const BUDGET_BYTES: u64 = 96 << 20;
#[cfg(test)]
const BUDGET_BYTES: u64 = 16 * PAGE;
/// Past this, even a stretch of zeros is not remembered.
const MAX_RUNS: usize = 1 << 17;
/// Programs that are not position-independent have their heaps below this, but small integers
/// would pass for pointers there.
const LOWEST_POINTER: u64 = 1 << 32;
const CHUNK_BYTES: usize = 256 << 10;
/// A section table may follow the data, and the checksum follows that.
const MAX_TRAILER_BYTES: u64 = 256 << 20;

pub struct UnpackedCore {
    file: File,
    /// In the order of the core. Those without a place in `file` are zeros.
    runs: Vec<(Range<u64>, Option<u64>)>,
    /// How much could be unpacked.
    pub length: u64,
    /// The decompressor has met an error.
    pub is_damaged: bool,
    was_missed: AtomicBool,
}

impl UnpackedCore {
    /// `stream` stands behind the headers. An error is the temporary file's.
    pub fn unpack(stream: &mut dyn Read, layout: &CoreLayout) -> io::Result<Self> {
        let mut unpacked = Self {
            file: tempfile::tempfile()?,
            runs: Vec::new(),
            length: layout.headers_end,
            is_damaged: false,
            was_missed: AtomicBool::new(false),
        };
        let mut output = BufWriter::with_capacity(CHUNK_BYTES, unpacked.file.try_clone()?);
        let notes = layout.notes.iter().map(|notes| (notes, true));
        let memory = layout.contents.iter().map(|(_, in_file)| (in_file, false));
        let mut pieces = Vec::from_iter(notes.chain(memory).filter(|(at, _)| !at.is_empty()));
        pieces.sort_by_key(|(piece, _)| piece.start);

        let (edge, mut written) = (edge(layout), 0);
        let [mut for_notes, mut for_ends, mut for_pointers] = [BUDGET_BYTES; 3];
        let (mut chunk, mut follows_pointer) = (Vec::with_capacity(CHUNK_BYTES), false);
        for (piece, is_notes) in pieces {
            while unpacked.length < piece.end && !unpacked.is_damaged {
                let (start, is_inside) = (unpacked.length, unpacked.length >= piece.start);
                let wanted = if is_inside { piece.end } else { piece.start } - start;
                let mut next = stream.take(wanted.min(CHUNK_BYTES as u64));
                chunk.clear();
                unpacked.is_damaged = next.read_to_end(&mut chunk).is_err();
                unpacked.length += chunk.len() as u64;
                if chunk.is_empty() {
                    break;
                }
                let pages = chunk.chunks(PAGE as usize).filter(|_| is_inside);
                for (page, at) in pages.zip((start..).step_by(PAGE as usize)) {
                    let length = page.len() as u64;
                    if page == &[0; PAGE as usize][..page.len()] {
                        unpacked.remember(at..at + length, None);
                        continue;
                    }
                    let budget = if is_notes {
                        &mut for_notes
                    } else if at - piece.start < edge || piece.end - at <= edge {
                        &mut for_ends
                    } else {
                        // An object that begins with a pointer may go on in the next page.
                        let had =
                            std::mem::replace(&mut follows_pointer, has_pointer(page, layout));
                        match had || follows_pointer {
                            true => &mut for_pointers,
                            false => continue,
                        }
                    };
                    if *budget >= length && unpacked.remember(at..at + length, Some(written)) {
                        output.write_all(page)?;
                        (*budget, written) = (*budget - length, written + length);
                    }
                }
            }
        }
        output.flush()?;
        unpacked.is_damaged = unpacked.is_damaged
            || io::copy(&mut stream.take(MAX_TRAILER_BYTES), &mut io::sink()).is_err();
        Ok(unpacked)
    }

    fn remember(&mut self, range: Range<u64>, place: Option<u64>) -> bool {
        if let Some((last, last_place)) = self.runs.last_mut()
            && last.end == range.start
            && last_place.is_some() == place.is_some()
        {
            last.end = range.end;
            return true;
        }
        // The budgets bound the others.
        let has_room = place.is_some() || self.runs.len() < MAX_RUNS;
        self.runs.extend(has_room.then_some((range, place)));
        has_room
    }

    /// Reads to the end of a run at most.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let index = self.runs.partition_point(|(run, _)| run.end <= offset);
        let Some((run, place)) = self.runs.get(index).filter(|(run, _)| run.start <= offset) else {
            return 0;
        };
        let length = (run.end - offset).min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..length];
        match place {
            Some(place) => (self.file.read_at(buffer, place + (offset - run.start))).unwrap_or(0),
            None => {
                buffer.fill(0);
                length
            }
        }
    }

    /// Notes that nothing could be read at `offset`.
    pub fn miss(&self, offset: u64) {
        (self.was_missed).fetch_or(offset < self.length, Ordering::Relaxed);
    }

    /// Whether anything was asked for that the core has, but that was not kept.
    pub fn was_missed(&self) -> bool {
        self.was_missed.load(Ordering::Relaxed)
    }
}

/// The most that can be kept at each end of every mapping.
fn edge(layout: &CoreLayout) -> u64 {
    let lengths = (layout.contents.iter()).map(|(_, in_file)| in_file.end - in_file.start);
    let mut lengths = Vec::from_iter(lengths);
    lengths.sort_unstable();
    let mut left = BUDGET_BYTES;
    for (&length, remaining) in lengths.iter().zip((1..=lengths.len() as u64).rev()) {
        if length > left / remaining {
            return left / remaining / 2 / PAGE * PAGE;
        }
        left -= length;
    }
    u64::MAX
}

fn has_pointer(page: &[u8], layout: &CoreLayout) -> bool {
    let mut words = page.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    words.any(|word| {
        (LOWEST_POINTER..layout.architecture.user_space_end()).contains(&word)
            && layout.find(word).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core_file::layout::Segment;

    #[test]
    fn of_a_large_mapping_the_ends_the_zeros_and_some_pointers_are_kept() {
        const BASE: u64 = 0x7f00_0000_0000;
        let mut bytes = vec![0x55; 400 * PAGE as usize];
        let mut put = |page: u64, content: &[u8]| {
            bytes[(page * PAGE) as usize..][..content.len()].copy_from_slice(content);
        };
        put(50, &[0; 2 * PAGE as usize]);
        (100..300)
            .step_by(10)
            .for_each(|page| put(page, &BASE.to_le_bytes()));
        let layout = CoreLayout {
            segments: vec![Segment {
                memory: BASE..BASE + 400 * PAGE,
                is_readable: true,
                is_writable: true,
                is_executable: false,
            }],
            contents: vec![(BASE, 0..400 * PAGE)],
            ..CoreLayout::default()
        };
        let unpacked = UnpackedCore::unpack(&mut &bytes[..], &layout).unwrap();
        let kept = (0..400).filter(|page| {
            let mut found = [1; PAGE as usize];
            let length = unpacked.read_at(page * PAGE, &mut found);
            assert_eq!(found[..length], bytes[(page * PAGE) as usize..][..length]);
            length > 0
        });
        let with_pointers = (100..180).filter(|page| page % 10 < 2);
        let expected = (0..8).chain(50..52).chain(with_pointers).chain(392..400);
        assert_eq!(Vec::from_iter(kept), Vec::from_iter(expected));
        assert_eq!(unpacked.file.metadata().unwrap().len(), 2 * BUDGET_BYTES);
    }
}

//! The flight recorder in a rank's memory: `c10d::FlightRecorder`, as libstdc++ lays it out.
//!
//! PyTorch has no debug information, so each known layout is tried. One is accepted only if every
//! entry's id follows the one before, and its strings and vectors are sound.

use std::collections::HashMap;
use std::time::Duration;

use nix::libc;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::gap::FlightRecorderReason::{self, Off, UnknownLayout};
use whyhang_model::{CallPath, CodeAddress, TensorType};
use whyhang_target::memory::Memory;

use crate::logs::{
    Entry, MAX_DIMENSIONS, MAX_ENTRIES, MAX_NAME_BYTES, MAX_PATH_FRAMES, MAX_TENSORS,
};

/// The library and the variable of gloo's recorder, and then of NCCL's.
const INSTANCES: [(&str, &str); 2] = [
    (
        "libtorch_cpu",
        "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance",
    ),
    (
        "libtorch_cuda",
        "_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance",
    ),
];
/// Two flags and a mutex come first. Then come the entries, their limit, the next index and the
/// next id.
const ENTRIES: u64 = 8 + size_of::<libc::pthread_mutex_t>() as u64;

/// What releases have added to an entry: an epoch after its id, and a thread before its last flag.
#[derive(Clone, Copy)]
struct Layout {
    epoch_bytes: u64,
    thread_bytes: u64,
}

const LAYOUTS: [(u64, u64); 3] = [(8, 40), (0, 40), (0, 0)];

/// Offsets in an entry without those additions.
const INSTANCE: u64 = 8;
const GROUP_NAME: u64 = 48;
const NUMBER: u64 = 80;
const TITLE: u64 = 104;
const TRACEBACK: u64 = 136;
const CREATED: u64 = 168;
const IS_TRANSFER: u64 = 184;
const IS_COMPLETED: u64 = 224;
const INPUT_RANKS: u64 = 232;
const INPUT_TYPES: u64 = 280;
const SIZES: u64 = 376;
const IS_RETIRED: u64 = 456;

/// In the order of `c10::ScalarType`.
const ELEMENTS: &str = "Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat \
    ComplexDouble Bool QInt8 QUInt8 QInt32 BFloat16";

pub struct FlightRecorder {
    begin: u64,
    end: u64,
    next: u64,
    /// How many entries it has had.
    pub count: u64,
    limit: u64,
}

impl FlightRecorder {
    /// Those that have been made so far. None for a rank without PyTorch.
    pub fn all(space: &AddressSpace) -> Option<Result<Vec<Self>, FlightRecorderReason>> {
        space.library(INSTANCES[0].0)?;
        let loaded = INSTANCES.iter().filter_map(|&(library, symbol)| {
            let (binary, bias) = space.library(library)?;
            let variable = binary.symbols().address(symbol);
            let address = variable.and_then(|it| space.memory.word(it.wrapping_add(bias)));
            match address {
                Some(0) => None,
                Some(address) => Some(Self::at(address, &space.memory)),
                None => Some(Err(UnknownLayout)),
            }
        });
        Some(loaded.collect())
    }

    fn at(address: u64, memory: &impl Memory) -> Result<Self, FlightRecorderReason> {
        let word = |index: u64| {
            (memory.word(address.wrapping_add(ENTRIES + 8 * index))).ok_or(UnknownLayout)
        };
        match memory.array(address) {
            Some([0]) => Err(Off),
            Some([1]) => Ok(Self {
                begin: word(0)?,
                end: word(1)?,
                limit: word(3)?,
                next: word(4)?,
                count: word(5)?,
            }),
            _ => Err(UnknownLayout),
        }
    }

    /// Oldest first. `line` names a Python code object and an offset in it.
    pub fn entries(
        &self,
        memory: &impl Memory,
        line: &mut impl FnMut(u64, i32) -> Option<CodeAddress>,
    ) -> Result<Vec<Entry>, FlightRecorderReason> {
        let mut known = HashMap::new();
        let mut line = |code, at| *known.entry((code, at)).or_insert_with(|| line(code, at));
        let read = LAYOUTS.into_iter().find_map(|(epoch_bytes, thread_bytes)| {
            let layout = Layout {
                epoch_bytes,
                thread_bytes,
            };
            self.entries_as(layout, memory, &mut line)
        });
        read.ok_or(UnknownLayout)
    }

    fn entries_as(
        &self,
        layout: Layout,
        memory: &impl Memory,
        line: &mut impl FnMut(u64, i32) -> Option<CodeAddress>,
    ) -> Option<Vec<Entry>> {
        let size = IS_RETIRED + 8 + layout.epoch_bytes + layout.thread_bytes;
        let bytes = self.end.checked_sub(self.begin)?;
        let length = bytes / size;
        // A reset starts the ids again, and leaves the older entries in place.
        let kept = self.count.min(self.limit);
        (bytes % size == 0 && (kept..=self.limit).contains(&length) && self.next <= length)
            .then_some(())?;
        let entries = (1..=kept.min(MAX_ENTRIES as u64)).rev().map(|age| {
            let address = self.begin + (self.next + length - age) % length * size;
            (memory.word(address)? == self.count - age).then_some(())?;
            let base = address + layout.epoch_bytes;
            Fields { memory, base }.entry(layout, line)
        });
        entries.collect()
    }
}

/// An object of C++.
struct Fields<'a, M> {
    memory: &'a M,
    base: u64,
}

impl<M: Memory> Fields<'_, M> {
    fn entry(
        &self,
        layout: Layout,
        line: &mut impl FnMut(u64, i32) -> Option<CodeAddress>,
    ) -> Option<Entry> {
        let traceback = Fields {
            memory: self.memory,
            base: self.word(TRACEBACK)?,
        };
        // It begins with a table of virtual functions. Its frames come innermost first.
        let frames = traceback.vector(8, 16 * MAX_PATH_FRAMES);
        let frames = frames.unwrap_or_default();
        let path = frames.as_chunks::<16>().0.iter().rev().map(|frame| {
            let code = u64::from_le_bytes(*frame.first_chunk()?);
            line(code, i32::from_le_bytes(*frame[8..].first_chunk()?))
        });
        let path = CallPath(path.collect::<Option<_>>().unwrap_or_default());
        Some(Entry {
            group: self.string(GROUP_NAME)?,
            instance: self.word(INSTANCE)?,
            title: self.string(TITLE)?,
            number: self.word(NUMBER)?,
            is_transfer: self.flag(IS_TRANSFER)?,
            is_completed: self.flag(IS_COMPLETED)?,
            is_retired: self.flag(IS_RETIRED + layout.thread_bytes)?,
            created: Duration::from_nanos(self.word(CREATED)?),
            inputs: self.inputs()?,
            path,
        })
    }

    fn inputs(&self) -> Option<Vec<TensorType>> {
        let ranks = self.small_vector(INPUT_RANKS, MAX_TENSORS)?;
        let types = self.vector(INPUT_TYPES, MAX_TENSORS)?;
        let sizes = self.small_vector(SIZES, MAX_TENSORS * MAX_DIMENSIONS)?;
        let mut rest = &sizes[..];
        (ranks.len() == types.len()).then_some(())?;
        let inputs = ranks.into_iter().zip(types).map(|(rank, element)| {
            let shape = rest.split_off(..usize::try_from(rank).ok()?)?.to_vec();
            let name = ELEMENTS.split(' ').nth(element.into());
            let element = name.map_or_else(|| format!("ScalarType {element}"), str::to_owned);
            Some(TensorType { element, shape })
        });
        inputs.collect()
    }

    fn word(&self, offset: u64) -> Option<u64> {
        self.memory.word(self.base.checked_add(offset)?)
    }

    fn flag(&self, offset: u64) -> Option<bool> {
        let [byte] = self.memory.array(self.base.checked_add(offset)?)?;
        (byte <= 1).then_some(byte == 1)
    }

    fn exactly(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        Some(self.memory.bytes(address, length as usize)).filter(|it| it.len() as u64 == length)
    }

    fn string(&self, offset: u64) -> Option<String> {
        let length = (self.word(offset + 8)).filter(|&it| it <= MAX_NAME_BYTES as u64)?;
        let mut bytes = self.exactly(self.word(offset)?, length + 1)?;
        (bytes.pop()? == 0).then(|| String::from_utf8(bytes).ok())?
    }

    /// The first bytes of a `std::vector`.
    fn vector(&self, offset: u64, most: usize) -> Option<Vec<u8>> {
        let (begin, end) = (self.word(offset)?, self.word(offset + 8)?);
        self.exactly(begin, end.checked_sub(begin)?.min(most as u64))
    }

    /// The first words of a `c10::SmallVector`.
    fn small_vector(&self, offset: u64, most: usize) -> Option<Vec<u64>> {
        let counts = self.word(offset + 8)?;
        let (length, capacity) = (counts & u64::from(u32::MAX), counts >> 32);
        (length <= capacity).then_some(())?;
        let bytes = self.exactly(self.word(offset)?, 8 * length.min(most as u64))?;
        let words = bytes.as_chunks().0.iter();
        Some(words.map(|&word| u64::from_le_bytes(word)).collect())
    }
}

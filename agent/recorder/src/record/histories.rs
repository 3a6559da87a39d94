//! The histories of all objects: their memory, and what agents see of them.
#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicUsize, fence};

use whyhang_recorder_abi::history::{Compressor, Words};
use whyhang_recorder_abi::layout::{HistoryHeader, MpiObject, PackedCall, RawArray};
use whyhang_recorder_containers::{Array, RawBuffer, Zeroable};

/// For all histories together.
const MAX_BYTES: usize = 4 << 20;
/// Of that, this much is kept for short arrays, so that a late communicator gets a history too.
const SPARE_BYTES: usize = 1 << 20;
const SHORT_ARRAY_BYTES: usize = 2048;

/// Changed only within `with_state`.
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

fn take_memory(bytes: usize) -> Option<()> {
    let spare = if bytes > SHORT_ARRAY_BYTES {
        SPARE_BYTES
    } else {
        0
    };
    (USED_BYTES.load(Relaxed) + bytes + spare <= MAX_BYTES).then_some(())?;
    USED_BYTES.fetch_add(bytes, Relaxed);
    Some(())
}

fn return_memory(bytes: usize) {
    USED_BYTES.fetch_sub(bytes, Relaxed);
}

struct CountedWords(Array<u64>);

impl Words for CountedWords {
    fn grow(&mut self, length: usize) -> Option<()> {
        let bytes = 8 * length.checked_sub(self.len())?;
        take_memory(bytes)?;
        self.0.resize(length).or_else(|| {
            return_memory(bytes);
            None
        })
    }
}

impl Default for CountedWords {
    fn default() -> Self {
        Self(Array::EMPTY)
    }
}

impl Drop for CountedWords {
    fn drop(&mut self) {
        return_memory(8 * self.len());
    }
}

impl Deref for CountedWords {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

impl DerefMut for CountedWords {
    fn deref_mut(&mut self) -> &mut [u64] {
        &mut self.0
    }
}

#[repr(C)]
pub struct History {
    header: HistoryHeader,
    compressor: Compressor<CountedWords>,
}

impl History {
    /// Gives its address, for the object to keep. Zero without memory.
    #[cold]
    pub fn create(object: u64) -> u64 {
        let block = take_memory(size_of::<Self>()).and_then(|()| RawBuffer::new(size_of::<Self>()));
        block.map_or(0, |block| {
            let header = HistoryHeader {
                object,
                ..HistoryHeader::ZERO
            };
            let compressor = Compressor::default();
            // SAFETY: the block is new, and large enough.
            unsafe { (block.address() as *mut Self).write(Self { header, compressor }) };
            block.address() as u64
        })
    }

    /// The ordinary one, and the one with mpi4py's collectives.
    #[inline(always)]
    pub fn both_of(object: &mut MpiObject) -> [Option<&mut Self>; 2] {
        let addresses = [object.full_history.address, object.full_history.pickling];
        // SAFETY: each is zero or comes from `create`, and belongs to this object alone.
        addresses.map(|address| unsafe { (address as *mut Self).as_mut() })
    }

    pub fn drop_both(object: &mut MpiObject) {
        for history in Self::both_of(object).into_iter().flatten() {
            history.publish(|header| *header = HistoryHeader::ZERO);
            return_memory(size_of::<Self>());
            let address = &raw mut *history;
            // SAFETY: it comes from `create`, and the object forgets it below.
            unsafe {
                address.drop_in_place();
                Array::<Self>::free_address(address as u64);
            }
        }
        (object.full_history.address, object.full_history.pickling) = (0, 0);
    }

    #[inline(always)]
    pub fn push(&mut self, call: PackedCall, path_digest: u64) {
        if self.compressor.foresees(call) {
            self.compressor.push_foreseen(call, path_digest);
            self.header.length = self.compressor.length();
        } else {
            self.push_unforeseen(call, path_digest);
        }
    }

    #[inline(never)]
    fn push_unforeseen(&mut self, call: PackedCall, path_digest: u64) {
        self.publish(|header| header.version += 1);
        self.compressor.push(call, path_digest);
        let raw = |words: &[u64]| RawArray {
            address: words.as_ptr() as u64,
            length: words.len() as u64,
        };
        self.header.length = self.compressor.length();
        self.header.segments = raw(self.compressor.segments());
        self.header.checkpoints = raw(self.compressor.checkpoints());
        self.publish(|header| header.version += 1);
    }

    /// An agent may look at any instant, so no other write may be moved across this one.
    #[inline(always)]
    fn publish(&mut self, change: impl FnOnce(&mut HistoryHeader)) {
        fence(Release);
        change(core::hint::black_box(&mut self.header));
        core::hint::black_box(&self.header);
        fence(Release);
    }
}

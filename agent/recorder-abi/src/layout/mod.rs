//! What the recorder keeps, as an agent reads it.
//!
//! All of it is plain numbers without padding, so any bytes are a valid value. It is the same on all
//! processors.

mod counts;
mod error;
mod failure;
mod history;
mod persistent;
mod repetition;

pub use self::counts::*;
pub use self::error::*;
pub use self::failure::*;
pub use self::history::*;
pub use self::persistent::*;
pub use self::repetition::*;

/// Changes with any change to this layout or to the table of calls.
pub const MAGIC: u64 = u64::from_le_bytes(*b"whyrec05");
pub const MAX_THREADS: usize = 1024;
pub const TAG_BUCKETS: usize = 17;
/// `ITIMER_REAL`, `ITIMER_VIRTUAL` and `ITIMER_PROF`.
pub const TIMERS: usize = 3;
/// Among the timers, one that was armed and no longer is. One that was never seen armed is 0.
pub const DISARMED: u64 = 1;
pub const CALLBACKS: usize = 16;

/// Stands for a wildcard, and for no root.
pub const ANY: i32 = -1;
/// Among a call's handles, one whose operation was complete from the start. A null one is 0.
pub const FINISHED_REQUEST: u64 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub magic: u64,
    pub pid: i32,
    pub rank: i32,
    pub size: i32,
    pub flags: u32,
    /// How many slots follow the header.
    pub threads: u64,
    pub objects: RawArray,
    pub operations: RawArray,
    pub channels: RawArray,
    pub counts: RawArray,
    pub persistent: RawArray,
    pub histories: HistoryTables,
    pub activity: CallActivity,
    pub failure: RecordedFailure,
    /// For each, the second of the monotonic clock until which it may expire.
    pub timers: [u64; TIMERS],
    /// The signals whose handlers are MPI's or the C library's, with signal 1 in the lowest bit.
    pub runtime_signals: u64,
    /// The latest reduction operators and error handlers, one from each page of code.
    pub callbacks: [u64; CALLBACKS],
}

impl RecordHeader {
    pub const THREAD_MULTIPLE: u32 = 1;
    pub const FINALIZING: u32 = 2;
    /// Something happened that the tables do not show.
    pub const INCOMPLETE: u32 = 4;
    pub const FINALIZED: u32 = 8;
    /// `MPI_Finalize`, or the `MPI_Session_finalize` that ends MPI, will run no more of the program's
    /// code. A new session takes this back, along with `FINALIZING` and `FINALIZED`.
    pub const PAST_CALLBACKS: u32 = 16;
    /// The handles and constants are those of the standard ABI.
    pub const STANDARD_ABI: u32 = 32;
}

/// An array in the rank's memory. Its length counts items.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawArray {
    pub address: u64,
    pub length: u64,
}

/// One thread's current or latest call. A call from a callback has a slot of its own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CallSlot {
    pub tid: i32,
    pub depth: u32,
    /// The index of the call in the table.
    pub call: u32,
    /// Set only while the library itself runs the call, when all else is in order.
    pub inside: u32,
    /// Counts calls, but for polls that found nothing.
    pub moves: u64,
    pub polls: u64,
    /// The request handles that the call was given.
    pub handles: RawArray,
    /// What the call itself waits for.
    pub operations: [Operation; 2],
}

/// A send, receive or collective that has begun, or a lock.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operation {
    pub kind: u32,
    pub flags: u32,
    /// Its request, if it has one.
    pub handle: u64,
    pub object: u64,
    /// In the object's own numbering.
    pub peer: i32,
    pub tag: i32,
    pub bytes: u64,
    pub site: u64,
    /// A collective's number; a send's number in its bucket; the order of a receive.
    pub number: u64,
    /// The recorder's own: where the object is, and its channel if the peer is known.
    pub object_index: u32,
    pub channel: u32,
}

impl Operation {
    pub const NONE: u32 = 0;
    pub const SEND: u32 = 1;
    pub const RECEIVE: u32 = 2;
    pub const PROBE: u32 = 3;
    pub const COLLECTIVE: u32 = 4;
    pub const LOCK: u32 = 5;
    /// It needs no other rank: its peer is `MPI_PROC_NULL`, or it is a buffered send.
    pub const LOCAL: u32 = 6;
    /// It is on an object that the recorder does not know.
    pub const UNKNOWN: u32 = 7;
    /// It is partitioned, or a persistent collective. Its number is its place in the table of those.
    pub const MATCHED_AHEAD: u32 = 8;

    pub const SYNCHRONOUS: u32 = 1;
    pub const BUFFERED: u32 = 2;
    pub const PERSISTENT: u32 = 4;
    pub const INACTIVE: u32 = 8;
    pub const CANCELLED: u32 = 16;
    pub const EXCLUSIVE: u32 = 32;
    /// A receive that MPI is free to put off, such as `MPI_Win_start` waiting for its post.
    pub const DEFERRABLE: u32 = 64;
    /// A lock under which an access has completed at its target.
    pub const GRANTED: u32 = 128;
    /// The receive of an `MPI_Isendrecv`, whose request stands for a send as well.
    pub const PAIRED: u32 = 256;
}

/// A communicator, window or file.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MpiObject {
    /// The same on all members. Zero in an unused entry.
    pub id: u64,
    /// World ranks as `i32`, own group first. Null if they are the world's.
    pub members: u64,
    pub local_size: u32,
    /// Zero but for an intercommunicator.
    pub remote_size: u32,
    pub flags: u32,
    /// The call that made it.
    pub origin: u32,
    /// Where that call was made.
    pub site: u64,
    pub name: [u8; 64],
    pub collectives: u64,
    pub full_history: ObjectHistory,
    /// Collective number `n` is at `n % HISTORY_LENGTH`.
    pub history: [HistoryEntry; HISTORY_LENGTH],
    pub first_channel: u64,
}

impl MpiObject {
    /// Its channels miss some messages.
    pub const UNCOUNTED: u32 = 1;
    /// It stands for a group that is about to make a communicator.
    pub const FORMING: u32 = 2;
    pub const FREED: u32 = 4;
    /// Its members are of this job, but they may not agree on its id. Agents leave it out.
    pub const AMBIGUOUS: u32 = 8;
    /// Some of its partitioned requests or persistent collectives are not in their table.
    pub const LACKS_REQUESTS: u32 = 16;
}

/// All messages that were ever sent to, and received from, one peer on one object.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Channel {
    pub object: u64,
    pub peer: i32,
    pub next: u32,
    pub last_tag: i64,
    pub last_site: u64,
    pub sent: [TagSums; TAG_BUCKETS],
    pub received: [TagSums; TAG_BUCKETS],
    pub last_sends: [LastSend; TAG_BUCKETS],
}

/// The latest send of a tag bucket.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LastSend {
    pub tag: i64,
    pub bytes: u64,
    pub site: u64,
}

/// The messages whose tags leave the same remainder by `TAG_BUCKETS`. Its size does not grow with the
/// number of tags, and the difference of two still gives the tag of what is under way.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TagSums {
    pub count: u64,
    pub tags: u64,
    pub squares: u64,
}

/// The last word of a rank's announcement to its watcher.
pub const RUNNING: u64 = 0;
pub const FINALIZING: u64 = 1;
/// With status 0, and without `MPI_Finalize`.
pub const LEAVING: u64 = 2;

/// After the run's name, that of the socket at which ranks wait for a debugger.
pub const GATE_SUFFIX: &[u8] = b"-gate";
/// What a rank says there: how far it has come.
pub const BEFORE_MAIN: u8 = 1;
pub const IN_INIT: u8 = 0;

impl Operation {
    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// The handle under which the send of a paired receive is kept. Real ones lack the top bit.
    pub fn handle_of_send(&self) -> u64 {
        self.number | 1 << 63
    }

    #[inline(always)]
    pub fn needs_status(&self) -> bool {
        self.has(Self::CANCELLED)
            || (self.kind == Self::RECEIVE && (self.peer == ANY || self.tag == ANY))
    }
}

impl TagSums {
    /// `times` is 1, or all ones to take a message back.
    #[inline(always)]
    pub fn add(&mut self, tag: i32, times: u64) {
        let weighted = (tag as u64).wrapping_mul(times);
        self.count = self.count.wrapping_add(times);
        self.tags = self.tags.wrapping_add(weighted);
        self.squares = self.squares.wrapping_add(weighted.wrapping_mul(tag as u64));
    }
}

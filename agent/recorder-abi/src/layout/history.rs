//! Call paths, and the collective calls that were made on an object.

use super::RawArray;

/// How many collective calls each object has in its own entry.
pub const HISTORY_LENGTH: usize = 16;
/// Marks a recorded site as the address of a [`PathNode`].
pub const PATH_SITE: u64 = 1 << 62;
/// Of native frames, and again of Python's. A deeper path lacks its outer end.
pub const MAX_PATH_FRAMES: usize = 64;

/// The predefined reductions. A [`PackedCall`] has one as its index here, plus one.
pub const REDUCTIONS: [&str; 14] = [
    "MPI_MAX",
    "MPI_MIN",
    "MPI_SUM",
    "MPI_PROD",
    "MPI_LAND",
    "MPI_BAND",
    "MPI_LOR",
    "MPI_BOR",
    "MPI_LXOR",
    "MPI_BXOR",
    "MPI_MINLOC",
    "MPI_MAXLOC",
    "MPI_REPLACE",
    "MPI_NO_OP",
];

/// One of the latest collective calls on an object.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HistoryEntry {
    pub call: u32,
    pub root: i32,
    pub site: u64,
}

/// The innermost frame of a call path. It never moves or changes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PathNode {
    /// A return address or a Python line; or the site of all the native frames below Python's.
    pub frame: u64,
    /// The site of the outer frames, or zero.
    pub callers: u64,
    /// Of the whole path. It does not depend on where files are loaded.
    pub digest: u64,
    /// Where a return address lay in its file. Another file may have been loaded there since.
    pub offset: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HistoryTables {
    /// The address of the array of [`PathNode`]s.
    pub paths: u64,
}

/// The addresses of an object's [`HistoryHeader`]s, or zeros.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ObjectHistory {
    pub address: u64,
    /// With the collectives that mpi4py makes of sends and receives.
    pub pickling: u64,
    /// In a duplicate that mpi4py has made for those, the original's id.
    pub original: u64,
    /// The recorder's own: the original's index, and the tag of the latest such collective.
    pub original_index: u32,
    pub tag: i32,
}

/// Where an agent finds one history. See [`crate::history`] for its tables.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HistoryHeader {
    /// The id of its object.
    pub object: u64,
    /// Odd while the tables are being changed. A call that only goes on with a loop changes none.
    pub version: u64,
    pub length: u64,
    pub segments: RawArray,
    pub checkpoints: RawArray,
}

/// A collective call in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedCall(pub u64);

impl PackedCall {
    /// In place of a call's index, a collective that mpi4py makes of sends and receives.
    pub const PICKLING: u32 = 1023;

    #[inline(always)]
    pub fn new(call: u32, root: i32, reduction: u8, path: u16) -> Self {
        let kind = u64::from(call) << 6 | u64::from(reduction);
        Self(u64::from(path) << 48 | kind << 32 | u64::from(root.max(-1) as u32))
    }

    /// The index in the table of calls.
    pub fn call(self) -> u32 {
        (self.0 >> 38) as u32 & 1023
    }

    /// In the object's own numbering. Negative for none.
    pub fn root(self) -> i32 {
        self.0 as i32
    }

    pub fn reduction(self) -> Option<&'static str> {
        let index = ((self.0 >> 32) as usize & 63).checked_sub(1)?;
        REDUCTIONS.get(index).copied()
    }

    /// The index of its [`PathNode`], or zero.
    pub fn path(self) -> u16 {
        (self.0 >> 48) as u16
    }

    /// All but the path.
    #[inline(always)]
    pub fn signature(self) -> u64 {
        self.0 << 16 >> 16
    }
}

const _: () = assert!(crate::calls::CALL_COUNT < PackedCall::PICKLING as usize);

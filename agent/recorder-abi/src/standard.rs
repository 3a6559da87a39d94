//! The constants of MPI 5's standard ABI.

/// The major number that `MPI_Abi_get_version` gives.
pub const VERSION: i32 = 1;

pub const OP_NULL: u64 = 0x20;
/// In the order of [`REDUCTIONS`](crate::layout::REDUCTIONS).
pub const REDUCTIONS: [u64; crate::layout::REDUCTIONS.len()] = [
    0x23, 0x22, 0x21, 0x24, 0x30, 0x28, 0x31, 0x29, 0x32, 0x2a, 0x38, 0x39, 0x3c, 0x3d,
];
pub const COMM_NULL: u64 = 0x100;
pub const WORLD: u64 = 0x101;
pub const SELF: u64 = 0x102;
pub const GROUP_NULL: u64 = 0x108;
pub const WIN_NULL: u64 = 0x110;
pub const REQUEST_NULL: u64 = 0x180;
pub const DATATYPE_NULL: u64 = 0x200;
pub const PACKED: u64 = 0x207;
pub const BYTE: u64 = 0x247;
/// How many handles from `DATATYPE_NULL` on are set aside for datatypes.
pub const DATATYPES: usize = 0x100;
/// All predefined handles are below this, and no other is.
pub const FIRST_OBJECT: u64 = 0x1000;

pub const ANY_SOURCE: i32 = -1;
pub const ANY_TAG: i32 = -2;
pub const PROC_NULL: i32 = -3;
pub const IN_PLACE: u64 = 1;
pub const STATUS_IGNORE: u64 = 0;
/// A status begins with its source, its tag and its error.
pub const STATUS_BYTES: u64 = 32;
pub const ERR_TRUNCATE: i32 = 15;
pub const THREAD_MULTIPLE: i32 = 4096;
pub const LOCK_EXCLUSIVE: i32 = 301;
pub const COMBINER_NAMED: usize = 101;
pub const MODE_NOCHECK: i32 = 1024;
/// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
pub const TOPOLOGIES: [i32; 3] = [211, 212, 213];

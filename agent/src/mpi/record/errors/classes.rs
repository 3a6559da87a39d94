//! MPI's error classes, as each family of libraries gives them.

use whyhang_model::MpiErrorKind;

/// The name after `MPI_ERR_`, Open MPI's number, and how MPICH's text begins. The first row that
/// fits counts. MPICH has had two texts for an invalid request.
const CLASSES: &[(&str, i32, &str)] = &[
    ("BUFFER", 1, "Invalid buffer pointer"),
    ("COUNT", 2, "Invalid count"),
    ("TYPE", 3, "Invalid datatype"),
    ("TAG", 4, "Invalid tag"),
    ("COMM", 5, "Invalid communicator"),
    ("RANK", 6, "Invalid rank"),
    ("REQUEST", 7, "Request pending due to failure"),
    ("ROOT", 8, "Invalid root"),
    ("GROUP", 9, "Invalid group"),
    ("OP", 10, "Invalid MPI_Op"),
    ("TOPOLOGY", 11, "Invalid topology"),
    ("DIMS", 12, "Invalid dimension argument"),
    ("ARG", 13, "Invalid argument"),
    ("UNKNOWN", 14, "Unknown error"),
    ("TRUNCATE", 15, "Message truncated"),
    ("OTHER", 16, "Other MPI error"),
    ("INTERN", 17, "Internal MPI error"),
    ("IN_STATUS", 18, "See the MPI_ERROR field"),
    ("PENDING", 19, "Pending request"),
    ("ACCESS", 20, "Access denied"),
    ("AMODE", 21, "Invalid amode"),
    ("ASSERT", 22, "Invalid assert"),
    ("BAD_FILE", 23, "Invalid file name"),
    ("BASE", 24, "Invalid base address"),
    ("CONVERSION", 25, "An error occurred in a user-defined"),
    ("DISP", 26, "Invalid displacement"),
    ("DUP_DATAREP", 27, "The requested datarep"),
    ("FILE_EXISTS", 28, "File exists"),
    ("FILE_IN_USE", 29, "File in use"),
    ("FILE", 30, "Invalid MPI_File"),
    ("INFO_KEY", 31, "Invalid key for MPI_Info"),
    ("INFO_NOKEY", 32, "MPI_Info key is not defined"),
    ("INFO_VALUE", 33, "Invalid MPI_Info value"),
    ("INFO", 34, "Invalid MPI_Info"),
    ("IO", 35, "Other I/O error"),
    ("KEYVAL", 36, "Invalid keyval"),
    ("LOCKTYPE", 37, "Invalid locktype"),
    ("NAME", 38, "Invalid service name"),
    ("NO_MEM", 39, "Unable to allocate memory"),
    ("NOT_SAME", 40, "Inconsistent arguments"),
    ("NO_SPACE", 41, "Not enough space"),
    ("NO_SUCH_FILE", 42, "File does not exist"),
    ("PORT", 43, "Invalid port"),
    ("QUOTA", 44, "Quota exceeded"),
    ("READ_ONLY", 45, "Read-only file"),
    ("RMA_CONFLICT", 46, "Conflicting accesses"),
    ("RMA_SYNC", 47, "Wrong synchronization"),
    ("SERVICE", 48, "Attempt to lookup an unknown service"),
    ("SIZE", 49, "Invalid size argument"),
    ("SPAWN", 50, "Error in spawn call"),
    ("UNSUPPORTED_DATAREP", 51, "Unsupported datarep"),
    ("UNSUPPORTED_OPERATION", 52, "Unsupported file operation"),
    ("WIN", 53, "Invalid MPI_Win"),
    ("RMA_RANGE", 68, "Target memory is not contained"),
    ("RMA_ATTACH", 69, "Memory cannot be attached"),
    ("RMA_FLAVOR", 70, "Incorrect window flavor"),
    ("RMA_SHARED", 71, "Memory cannot be shared"),
    ("PROC_FAILED", 75, "Process failed"),
    ("REQUEST", 7, "Invalid MPI_Request"),
];

/// The standard ABI's classes from `STANDARD_FIRST_OWN` on. Below that it has Open MPI's numbers, but
/// for two that are swapped.
const STANDARD_FIRST_OWN: i32 = 46;
const STANDARD_CLASSES: &str = "RMA_ATTACH RMA_CONFLICT RMA_RANGE RMA_SHARED RMA_SYNC SERVICE SIZE \
    SPAWN UNSUPPORTED_DATAREP UNSUPPORTED_OPERATION WIN RMA_FLAVOR PROC_ABORTED VALUE_TOO_LARGE \
    SESSION ERRHANDLER ABI";
/// MPICH's codes have their class in these.
pub const MPICH_CLASS_BITS: i32 = 0x7f;

/// From the code of an MPICH that was built for the standard ABI. Its text is no guide, since MPICH
/// 5.0 and Intel MPI take that of the classic class with the same number.
pub fn of_standard(code: i32) -> MpiErrorKind {
    match code & MPICH_CLASS_BITS {
        18 => of_open_mpi(19),
        19 => of_open_mpi(18),
        class @ ..STANDARD_FIRST_OWN => of_open_mpi(class),
        class => {
            let mut names = STANDARD_CLASSES.split_whitespace();
            named(names.nth((class - STANDARD_FIRST_OWN) as usize))
        }
    }
}

pub fn of_open_mpi(code: i32) -> MpiErrorKind {
    kind(CLASSES.iter().find(|class| class.1 == code))
}

pub fn of_mpich(text: &str) -> MpiErrorKind {
    kind(CLASSES.iter().find(|class| text.starts_with(class.2)))
}

fn kind(class: Option<&(&str, i32, &str)>) -> MpiErrorKind {
    named(class.map(|class| class.0))
}

fn named(name: Option<&str>) -> MpiErrorKind {
    name.map_or(MpiErrorKind::Unclassified, |name| {
        MpiErrorKind::Class(format!("MPI_ERR_{name}"))
    })
}

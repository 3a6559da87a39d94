//! A tiny MPI program that needs no compiler: it loads the library, and passes handles as words.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::path::{Path, PathBuf};

use whyhang_recorder_abi::standard;

use super::library::{Library, LibraryCheck, LibraryError, LibraryInfo};

/// Of the receive that each rank waits in.
pub const TAG: i32 = 77;

/// MPICH's, and those of the libraries that share its binary interface.
const MPICH_WORLD: usize = 0x4400_0000;
const MPICH_BYTE: usize = 0x4c00_010d;
/// Twice MPICH's `MPI_MAX_LIBRARY_VERSION_STRING`, which is the largest.
const VERSION_BYTES: usize = 16 << 10;

/// Why a rank does not wait in its receive.
#[derive(Debug, thiserror::Error)]
pub enum RankError {
    #[error(transparent)]
    Library(LibraryError),
    #[error("the library lacks MPI's functions")]
    LacksFunctions,
    #[error("MPI_Init failed")]
    InitFailed,
    #[error("the world has size {0} and not 2, so the launcher does not fit the library")]
    WrongSize(c_int),
    #[error("MPI_Recv returned {0} without a message")]
    ReceiveReturned(c_int),
}

/// The file and the version of the first library that is there.
pub fn identify(candidates: &[PathBuf]) -> LibraryCheck {
    let describe = |library: Library| {
        const NAME: &str = "MPI_Get_library_version";
        type GetVersion = extern "C" fn(&mut [u8; VERSION_BYTES], &mut c_int) -> c_int;
        // SAFETY: the standard gives this type, and allows the call before `MPI_Init`.
        let get_version = unsafe { library.get::<GetVersion>(NAME) }?;
        let mut text = [0; VERSION_BYTES];
        get_version(&mut text, &mut 0);
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
        Some(LibraryInfo {
            file: library.file_of(NAME)?,
            version: short_version(&text),
        })
    };
    let loaded = Library::first_of(candidates)?;
    Some(loaded.and_then(|it| describe(it).ok_or(LibraryError::NotMpi3)))
}

fn short_version(text: &str) -> String {
    let first = text.lines().next().unwrap_or_default();
    let first = first.split(", package").next().unwrap_or_default();
    let words = first.split_whitespace();
    Vec::from_iter(words.filter(|word| !["Version", "Version:", ":"].contains(word))).join(" ")
}

/// As one of two ranks, waits for a message that the other never sends. It returns only to say
/// what went wrong.
pub fn deadlock(library: &Path) -> RankError {
    match Library::load(library) {
        Ok(_) => receive(&Library::all()).unwrap_or(RankError::LacksFunctions),
        Err(error) => RankError::Library(error),
    }
}

/// Libraries of other ABIs may have this function too, and give -1.
fn has_standard_abi(all: &Library) -> bool {
    type GetVersion = extern "C" fn(&mut c_int, &mut c_int) -> c_int;
    // SAFETY: the standard gives this type, and allows the call before `MPI_Init`.
    let get_version = unsafe { all.get::<GetVersion>("MPI_Abi_get_version") };
    let mut major = 0;
    get_version.is_some_and(|get| get(&mut major, &mut 0) == 0) && major == standard::VERSION
}

fn receive(all: &Library) -> Option<RankError> {
    type Init = extern "C" fn(usize, usize) -> c_int;
    type Ask = extern "C" fn(usize, &mut c_int) -> c_int;
    type Status = [u64; 8];
    type Receive = extern "C" fn(&mut u8, c_int, usize, c_int, c_int, usize, &mut Status) -> c_int;
    // SAFETY: these are the standard's types. A handle is a pointer or an `int`, and either is
    // passed in a register. No library's status is as large as ours.
    let (init, ask_rank, ask_size, receive) = unsafe {
        (
            all.get::<Init>("MPI_Init")?,
            all.get::<Ask>("MPI_Comm_rank")?,
            all.get::<Ask>("MPI_Comm_size")?,
            all.get::<Receive>("MPI_Recv")?,
        )
    };
    let (world, byte) = match has_standard_abi(all) {
        true => (standard::WORLD as usize, standard::BYTE as usize),
        false => (
            all.address("ompi_mpi_comm_world").unwrap_or(MPICH_WORLD),
            all.address("ompi_mpi_byte").unwrap_or(MPICH_BYTE),
        ),
    };
    let (mut rank, mut size) = (0, 0);
    if init(0, 0) != 0 || ask_rank(world, &mut rank) != 0 || ask_size(world, &mut size) != 0 {
        return Some(RankError::InitFailed);
    }
    if size != 2 {
        return Some(RankError::WrongSize(size));
    }
    let code = receive(
        &mut 0,
        1,
        byte,
        1 - rank,
        TAG,
        world,
        &mut Status::default(),
    );
    Some(RankError::ReceiveReturned(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_its_name_and_number() {
        for (text, short) in [
            (
                "Open MPI v4.1.4, package: Debian, ident: 4",
                "Open MPI v4.1.4",
            ),
            ("MPICH Version:\t4.0.2\nMPICH Release date:", "MPICH 4.0.2"),
            ("MVAPICH2 Version      :\t2.3.7\n", "MVAPICH2 2.3.7"),
        ] {
            assert_eq!(short_version(text), short);
        }
    }
}

//! A tiny MPI program that needs no compiler: it loads the library, and passes handles as words.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::path::{Path, PathBuf};

use super::library::Library;

/// Of the receive that each rank waits in.
pub const TAG: i32 = 77;

/// MPICH's, and those of the libraries that share its binary interface.
const MPICH_WORLD: usize = 0x4400_0000;
const MPICH_BYTE: usize = 0x4c00_010d;
/// Twice MPICH's `MPI_MAX_LIBRARY_VERSION_STRING`, which is the largest.
const VERSION_BYTES: usize = 16 << 10;

/// The file and the version of the first library that is there.
pub fn identify(candidates: &[PathBuf]) -> Option<Result<(PathBuf, String), String>> {
    let describe = |library: Library| {
        const NAME: &str = "MPI_Get_library_version";
        type GetVersion = extern "C" fn(&mut [u8; VERSION_BYTES], &mut c_int) -> c_int;
        // SAFETY: the standard gives this type, and allows the call before `MPI_Init`.
        let get_version = unsafe { library.get::<GetVersion>(NAME) }?;
        let mut text = [0; VERSION_BYTES];
        get_version(&mut text, &mut 0);
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
        Some((library.file_of(NAME)?, short_version(&text)))
    };
    let loaded = Library::first_of(candidates)?;
    Some(loaded.and_then(|it| describe(it).ok_or("it is no library of MPI 3 or later".into())))
}

fn short_version(text: &str) -> String {
    let first = text.lines().next().unwrap_or_default();
    let first = first.split(", package").next().unwrap_or_default();
    let words = first.split_whitespace();
    Vec::from_iter(words.filter(|word| !["Version", "Version:", ":"].contains(word))).join(" ")
}

/// As one of two ranks, waits for a message that the other never sends. It returns only to say
/// what went wrong.
pub fn deadlock(library: &Path) -> String {
    let lacking = || "the library lacks MPI's functions".to_owned();
    match Library::load(library) {
        Ok(_) => receive(&Library::all()).unwrap_or_else(lacking),
        Err(why) => why,
    }
}

fn receive(all: &Library) -> Option<String> {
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
    let world = all.address("ompi_mpi_comm_world").unwrap_or(MPICH_WORLD);
    let byte = all.address("ompi_mpi_byte").unwrap_or(MPICH_BYTE);
    let (mut rank, mut size) = (0, 0);
    if init(0, 0) != 0 || ask_rank(world, &mut rank) != 0 || ask_size(world, &mut size) != 0 {
        return Some("MPI_Init failed".to_owned());
    }
    if size != 2 {
        return Some(format!(
            "the world has size {size} and not 2, so the launcher does not fit the library"
        ));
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
    Some(format!("MPI_Recv returned {code} without a message"))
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

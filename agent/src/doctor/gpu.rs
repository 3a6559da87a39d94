//! The GPU vendors' libraries. They are only asked for their versions, so no GPU is touched.
#![allow(unsafe_code)]

use std::path::PathBuf;

use whyhang_gpu::{amd, nvidia};
use whyhang_model::Pid;

use super::library::{Library, LibraryCheck, LibraryError, LibraryInfo};

/// The file and the version of amd-dbgapi, from where a report on a core would take it.
pub fn amd() -> LibraryCheck {
    const FUNCTION: &str = "amd_dbgapi_get_version";
    let candidates = amd::own_libraries().into_iter().map(PathBuf::from);
    let describe = |library: Library| {
        type GetVersion = extern "C" fn(&mut u32, &mut u32, &mut u32);
        // SAFETY: this call is the same in all versions.
        let get_version = unsafe { library.get::<GetVersion>(FUNCTION) }?;
        let (mut major, mut minor, mut patch) = (0, 0, 0);
        get_version(&mut major, &mut minor, &mut patch);
        Some(LibraryInfo {
            file: library.file_of(FUNCTION)?,
            version: format!("{major}.{minor}.{patch}"),
        })
    };
    let loaded = Library::first_of(&Vec::from_iter(candidates))?;
    Some(loaded.and_then(|library| describe(library).ok_or(LibraryError::LacksFunction(FUNCTION))))
}

/// The file of NVIDIA's driver library, and the driver's version.
pub fn nvidia() -> LibraryCheck {
    let describe = |_| {
        let maps = super::own_maps()?;
        let mut files = maps.code().map(|(_, file)| file);
        let library = files.find(|it| it.name().starts_with("libcuda.so"))?;
        Some(LibraryInfo {
            file: library.path.clone(),
            version: nvidia::driver::version(Pid(std::process::id() as i32), &maps)?,
        })
    };
    let loaded = Library::first_of(&["libcuda.so.1".into()])?;
    Some(loaded.and_then(|library| describe(library).ok_or(LibraryError::NoVersionInName)))
}

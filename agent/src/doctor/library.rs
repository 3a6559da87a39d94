//! A library of the site's, loaded for a trial.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library as Loaded, RTLD_GLOBAL, RTLD_LAZY};

/// A library that loads.
pub struct LibraryInfo {
    pub file: PathBuf,
    pub version: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    /// With the loader's message.
    #[error("{0}")]
    Unloadable(String),
    #[error("it lacks {0}")]
    LacksFunction(&'static str),
    #[error("it is no library of MPI 3 or later")]
    NotMpi3,
    #[error("its file's name has no version, as that of the toolkit's stub has none")]
    NoVersionInName,
}

/// None if there is no such library.
pub type LibraryCheck = Option<Result<LibraryInfo, LibraryError>>;

/// It is never unloaded.
pub struct Library(ManuallyDrop<Loaded>);

impl Library {
    /// The first that is there, or the loader's error about it. A bare name stands for the
    /// loader's own folders.
    pub fn first_of(candidates: &[PathBuf]) -> Option<Result<Self, LibraryError>> {
        candidates.iter().find_map(|path| match Self::load(path) {
            Err(LibraryError::Unloadable(message))
                if message.starts_with(&format!("{}: cannot open", path.display())) =>
            {
                None
            }
            loaded => Some(loaded),
        })
    }

    pub fn load(path: &Path) -> Result<Self, LibraryError> {
        // SAFETY: its code runs with the rights of the user whose environment names it, in a
        // process that is there to crash in its stead.
        let loaded = unsafe { Loaded::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
        let cause = |error: libloading::Error| {
            LibraryError::Unloadable(error.source().unwrap_or(&error).to_string())
        };
        Ok(Self(ManuallyDrop::new(loaded.map_err(cause)?)))
    }

    /// The whole process, in which a preloaded library's definitions come first.
    pub fn all() -> Self {
        Self(ManuallyDrop::new(Loaded::this()))
    }

    pub fn address(&self, name: &str) -> Option<usize> {
        // SAFETY: any symbol has an address, and it is not followed here.
        unsafe { self.get::<*mut c_void>(name) }.map(|address| address as usize)
    }

    /// # Safety
    /// `T` must be the symbol's type.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Option<T> {
        // SAFETY: the caller's promise; and the value stays valid, as nothing is unloaded.
        unsafe { self.0.get::<T>(name) }.ok().map(|symbol| *symbol)
    }

    /// The file that holds this function, with all links followed.
    pub fn file_of(&self, function: &str) -> Option<PathBuf> {
        let (address, maps) = (self.address(function)? as u64, super::own_maps()?);
        let found = maps.find(address)?;
        let mut code = maps.code();
        let (_, file) = code.find(|(mapping, _)| std::ptr::eq(*mapping, found))?;
        Some(file.path.clone())
    }
}

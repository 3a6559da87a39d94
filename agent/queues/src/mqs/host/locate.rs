//! Where a rank's queue library is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use whyhang_target::memory::Memory;

use super::target::TargetRank;
use crate::mqs::messages::LIBRARY_SYMBOLS;

const MAX_LOCATIONS: u64 = 32;
const PATH_MAX: usize = 4096;

/// What the user or the rank calls it, best first.
pub fn names(target: &TargetRank) -> Vec<PathBuf> {
    if let Some(chosen) = &target.request.library {
        return vec![chosen.into()];
    }
    if target.request.thread.is_none() {
        return Vec::from_iter(target.request.installed_names.iter().map(PathBuf::from));
    }
    let memory = &target.memory;
    let [list, single] = LIBRARY_SYMBOLS.map(|name| target.symbol(name));
    let list = list.and_then(|variable| memory.word(variable));
    let listed = (0..MAX_LOCATIONS).map_while(|index| memory.word(list?.wrapping_add(8 * index)));
    let strings = listed.take_while(|&string| string != 0).chain(single);
    let names = strings.map(|string| OsString::from_vec(memory.c_string(string, PATH_MAX)));
    names
        .filter(|name| !name.is_empty())
        .map(PathBuf::from)
        .collect()
}

/// A path as it is, and its file name on the rank's search path, for an installation that was
/// moved. A bare name comes last as it is, for the loader's own default folders.
pub fn places<'a>(target: &'a TargetRank, name: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let request = &target.request;
    let is_bare = name.components().count() == 1;
    let search = std::iter::once_with(move || {
        let environment = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut folders: Vec<_> = std::env::split_paths(&environment).collect();
        folders.retain(|_| !environment.is_empty());
        folders.extend(request.run_path.iter().map(PathBuf::from));
        let beside = Path::new(&request.mpi_path).parent();
        folders.extend(
            beside
                .into_iter()
                .flat_map(|at| [at.to_owned(), at.join("openmpi")]),
        );
        // A path that the user gave means that file and no other.
        folders.retain(|_| is_bare || request.library.is_none());
        let file = name.file_name().unwrap_or_default();
        folders.into_iter().map(move |folder| folder.join(file))
    });
    let exact = (!is_bare).then(|| name.to_owned());
    let paths = exact.into_iter().chain(search.flatten());
    (paths.flat_map(|path| target.views(&path))).chain(is_bare.then(|| name.to_owned()))
}

//! Where amd-dbgapi may be.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use procfs::process::Process;

use super::code_objects::CodeOrigin;
use crate::runtime::is_amds_runtime;

const NAME: &str = "librocm-dbgapi.so.0";

/// Best first. A core has no say in this: it may come from anyone.
pub fn candidates(origin: &CodeOrigin) -> Vec<OsString> {
    let mut paths = Vec::new();
    if let CodeOrigin::Rank { space, .. } = origin {
        let files = space.maps.code().map(|(_, file)| file);
        let runtimes = files.filter(|file| is_amds_runtime(&file.name()));
        let beside = runtimes.filter_map(|file| Some(file.path.parent()?.to_owned()));
        let environment = Process::new(space.live_thread().map_or(0, |tid| tid.0))
            .and_then(|rank| rank.environ());
        let environment = environment.unwrap_or_default();
        let folders = beside.chain(named_by(|name| environment.get(OsStr::new(name)).cloned()));
        for path in folders.map(|folder| folder.join(NAME)) {
            paths.extend(origin.site(&path).views(&path));
        }
    }
    before_own(paths)
}

/// Those in which no rank has a say.
pub fn own() -> Vec<OsString> {
    before_own(Vec::new())
}

fn before_own(mut paths: Vec<PathBuf>) -> Vec<OsString> {
    let own = named_by(|name| env::var_os(name)).chain(["/opt/rocm/lib".into()]);
    paths.extend(own.map(|folder| folder.join(NAME)));
    let mut seen = HashSet::new();
    paths.retain(|path| path.is_absolute() && seen.insert(path.clone()));
    // The bare name stands for the loader's own folders, where distributions put it.
    let paths = paths.into_iter().map(OsString::from);
    paths.chain([NAME.into()]).collect()
}

fn named_by(variable: impl Fn(&str) -> Option<OsString>) -> impl Iterator<Item = PathBuf> {
    let search = variable("LD_LIBRARY_PATH").unwrap_or_default();
    let search: Vec<_> = env::split_paths(&search).collect();
    let rocm = variable("ROCM_PATH").map(|rocm| Path::new(&rocm).join("lib"));
    search.into_iter().chain(rocm)
}

//! This process's limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// As far as an ordinary user may.
pub fn raise_open_file_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

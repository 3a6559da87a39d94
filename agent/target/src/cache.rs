//! Where whyhang keeps what it can make again.

use std::env;
use std::path::PathBuf;

pub fn cache_folder() -> Option<PathBuf> {
    let absolute = |name| Some(PathBuf::from(env::var_os(name)?)).filter(|p| p.is_absolute());
    let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(base.join("whyhang"))
}

//! This very program, as other hosts may have it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::other_processor;

/// True in a shell if the file `$p` has the stamp `$s`.
pub const IS_SAME: &str = r#"[ "$(stat -Lc %u.%s.%Y "$p" 2>/dev/null)" = "$s" ] && [ -x "$p" ]"#;
const OWN: &str = "/proc/self/exe";

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    /// Owner, size and time. They tell it from another release at that path, and from a file that
    /// another user has put into that host's /tmp.
    pub stamp: String,
    pub bytes: u64,
}

impl Program {
    pub fn own() -> io::Result<Self> {
        Self::at(fs::read_link(OWN)?, OWN.as_ref())
    }

    pub fn at(path: PathBuf, content: &Path) -> io::Result<Self> {
        let file = content.metadata()?;
        Ok(Self {
            path,
            stamp: format!("{}.{}.{}", file.uid(), file.len(), file.mtime()),
            bytes: file.len(),
        })
    }

    pub fn own_content() -> io::Result<File> {
        File::open(OWN)
    }

    /// The words that run it wherever it is the same file. Its arguments follow.
    pub fn if_same(&self) -> [OsString; 6] {
        let name = std::env::consts::ARCH;
        self.after(&format!(
            r#"[ "$(uname -m)" = {name} ] || {{ echo "$p is only for {name} hosts" >&2; exit; }}"#
        ))
    }

    /// Likewise for whyhang itself, and on a host with another processor they run its build for that.
    pub fn for_any_processor(&self) -> [OsString; 6] {
        self.after(&other_processor::script())
    }

    fn after(&self, check: &str) -> [OsString; 6] {
        let script = format!(
            r#"p=$1 s=$2; shift 2; {check}; {IS_SAME} && exec "$p" "$@"; echo "$p is not on all hosts" >&2"#
        );
        let words = ["/bin/sh", "-c", &script, "sh"].map(Into::into);
        let [shell, option, script, name] = words;
        [
            shell,
            option,
            script,
            name,
            self.path.clone().into(),
            self.stamp.clone().into(),
        ]
    }
}

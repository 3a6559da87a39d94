//! The text of source files, where it can be trusted to be what was compiled.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use whyhang_debuginfo::binary::Binary;
use whyhang_debuginfo::symbols::excerpts;
use whyhang_debuginfo::symbols::excerpts::SourceOrigin;
use whyhang_model::SourceLine;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

const MAX_LINE_CHARS: usize = 500;

pub fn lines(text: &str) -> Rc<[String]> {
    let shorten = |line: &str| line.chars().take(MAX_LINE_CHARS).collect();
    text.lines().map(shorten).collect()
}

#[derive(Default)]
pub struct SourceFiles {
    files: RefCell<HashMap<String, Option<Rc<[String]>>>>,
    /// The user whose job this is.
    pub owner: Cell<Option<u32>>,
}

impl SourceFiles {
    pub fn file(&self, binary: &Binary, path: &str) -> Option<Rc<[String]>> {
        let read = || {
            let (path, origin, owner) = (
                PathBuf::from(path),
                SourceOrigin::of(binary),
                self.owner.get(),
            );
            let read = move || excerpts::read_source(&path, &origin, owner);
            let bytes = timeout::run(READ_TIMEOUT, read)??;
            Some(lines(&String::from_utf8_lossy(&bytes)))
        };
        let mut files = self.files.borrow_mut();
        files.entry(path.to_owned()).or_insert_with(read).clone()
    }

    pub fn line(&self, binary: &Binary, line: &SourceLine) -> Option<String> {
        let index = line.line.checked_sub(1)? as usize;
        self.file(binary, &line.path)?.get(index).cloned()
    }
}

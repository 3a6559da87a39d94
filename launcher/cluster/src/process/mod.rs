//! Programs and processes of this host: finding them, starting them, and their environment.

pub mod tool;
pub mod variables;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use procfs::process::{Stat, all_processes};

/// The process itself, its group if it leads one, and all below them.
pub fn descendants(root: i32) -> Vec<Stat> {
    let processes = all_processes().into_iter().flatten().flatten();
    let mut others: Vec<_> = processes.filter_map(|p| p.stat().ok()).collect();
    let mut found: Vec<_> = others
        .extract_if(.., |p| p.pid == root || p.pgrp == root)
        .collect();
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        found.extend(others.extract_if(.., |process| process.ppid == parent));
        next += 1;
    }
    found
}

/// The file that a shell would run for this word.
pub fn find_program(word: impl AsRef<OsStr>) -> Option<PathBuf> {
    std::path::absolute(which::which(word).ok()?).ok()
}

/// Where a command line names `program`, with or without a folder.
pub fn position_of(program: &str, words: &[OsString]) -> Option<usize> {
    (words.iter()).position(|word| Path::new(word).file_name() == Some(program.as_ref()))
}

//! The processes that one process has started.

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

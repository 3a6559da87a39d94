//! What the ranks of one job publish to each other.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Barrier, Condvar, Mutex, PoisonError};

use whyhang_target::sync::lock;

pub struct Store {
    pub size: usize,
    pub nodes: usize,
    /// MPICH names shared memory after it, so no two jobs may have the same.
    pub job_name: String,
    pub barrier: Barrier,
    values: Mutex<HashMap<String, String>>,
    changed: Condvar,
}

impl Store {
    pub fn new(size: usize, nodes: usize) -> Self {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let (pid, job) = (std::process::id(), JOBS.fetch_add(1, Ordering::Relaxed));
        let per_node = if nodes == 1 { size } else { 1 };
        let mapping = format!("(vector,(0,{nodes},{per_node}))");
        Self {
            size,
            nodes,
            job_name: format!("whyhang_{pid}_{job}"),
            barrier: Barrier::new(size),
            values: Mutex::new([("PMI_process_mapping".into(), mapping)].into()),
            changed: Condvar::new(),
        }
    }

    pub fn put(&self, key: &str, value: &str) {
        lock(&self.values).insert(key.into(), value.into());
        self.changed.notify_all();
    }

    pub fn get(&self, key: &str) -> Option<String> {
        lock(&self.values).get(key).cloned()
    }

    /// Waits until another rank has put it.
    pub fn await_value(&self, key: &str) -> Option<String> {
        let values = (self.changed).wait_while(lock(&self.values), |all| !all.contains_key(key));
        (values.unwrap_or_else(PoisonError::into_inner).get(key)).cloned()
    }
}

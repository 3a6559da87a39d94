//! A cache for answers that all ranks share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

use whyhang_target::sync::lock;

/// Answers that are worked out once. Two ranks may both work one out; neither waits.
pub struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, work: impl FnOnce() -> V) -> V {
        let known = lock(&self.0).get(&key).cloned();
        known.unwrap_or_else(|| {
            let value = work();
            lock(&self.0).entry(key).or_insert(value).clone()
        })
    }
}

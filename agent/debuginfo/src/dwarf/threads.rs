//! The threads on which sections are unpacked and units are parsed. Many samples need none.

use std::sync::Once;

use rayon::prelude::*;
use whyhang_target::timeout;

/// Call it before anything of rayon's, which would start a thread for each processor.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(timeout::parallelism());
        // It fails only if threads cannot be made, which the work then reports.
        let _ = pool.build_global();
    });
}

/// In parallel if there are several items. The results keep their order.
pub fn filter_map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Option<R> + Send + Sync,
) -> Vec<R> {
    let items = Vec::from_iter(items);
    if items.len() <= 1 {
        return items.into_iter().filter_map(work).collect();
    }
    start();
    (items.into_par_iter().with_max_len(1).filter_map(work)).collect()
}

//! Saving and loading a snapshot, beside positional postcard.

#[path = "../../tests/generated/saving.rs"]
mod generated;

use std::io::Read;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use whyhang_model::{Snapshot, file};

use self::generated::positional_file;
pub use self::generated::without_folding;
use crate::measure::{Goal, medians, row};

const MAX_RATIO: f64 = 1.5;

pub fn beside_postcard(snapshot: &Snapshot) {
    let (saved, positional) = (file::encode(snapshot).unwrap(), positional_file(snapshot));
    assert!(file::decode(&saved[..]).unwrap() == *snapshot);
    assert!(load_positional(&positional) == *snapshot);
    let [save, save_ratio, load, load_ratio] = medians(|| {
        let save = cpu_time(|| file::encode(snapshot).unwrap());
        let save_baseline = cpu_time(|| positional_file(snapshot));
        let load = cpu_time(|| file::decode(&saved[..]).unwrap());
        let load_baseline = cpu_time(|| load_positional(&positional));
        [save, save / save_baseline, load, load / load_baseline]
    });
    let size = saved.len() as f64;
    for (what, value, unit, ratio) in [
        (
            "file size",
            size / 1e6,
            "MB",
            size / positional.len() as f64,
        ),
        ("CPU time to save", save * 1e3, "ms", save_ratio),
        ("CPU time to load", load * 1e3, "ms", load_ratio),
    ] {
        row(what, value, unit, Goal::None);
        let what = format!("{what} / postcard's");
        row(&what, ratio, "x", Goal::AtMost(MAX_RATIO));
    }
}

/// It reads, sums and checks as [`file::decode`] does.
fn load_positional(saved: &[u8]) -> Snapshot {
    let (header, mut input) = saved.split_at(file::BODY_OFFSET);
    let mut body = Vec::new();
    (&mut input).take(u64::MAX).read_to_end(&mut body).unwrap();
    assert!(header.ends_with(&crc32fast::hash(&body).to_le_bytes()));
    let snapshot: Snapshot = postcard::from_bytes(&body).unwrap();
    assert!(snapshot.is_consistent());
    snapshot
}

/// In seconds, without the time to drop the result.
fn cpu_time<T>(work: impl FnOnce() -> T) -> f64 {
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let start = now();
    let _result = std::hint::black_box(work());
    (now() - start).as_secs_f64()
}

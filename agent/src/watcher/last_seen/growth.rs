//! How a rank's resident memory grows, from few readings.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use whyhang_model::{MemoryGrowth, Pid};

/// A rank that grows by `FAST` bytes between two readings is read at every tick instead.
const INTERVAL: Duration = Duration::from_millis(450);
const FAST: u64 = 2 << 20;

#[derive(Clone, Copy)]
struct Reading {
    time: Instant,
    bytes: u64,
}

#[derive(Default)]
pub struct GrowthTracker {
    /// The first reading and the latest.
    readings: Option<(Reading, Reading)>,
    is_steady: bool,
}

impl GrowthTracker {
    pub fn note(&mut self, pid: Pid, time: Instant) {
        if self.is_steady && (self.readings).is_some_and(|(_, last)| time < last.time + INTERVAL) {
            return;
        }
        let Some(bytes) = resident_bytes(pid) else {
            return;
        };
        let new = Reading { time, bytes };
        self.is_steady = (self.readings).is_some_and(|(_, last)| bytes < last.bytes + FAST);
        self.readings = Some((self.readings.map_or(new, |(first, _)| first), new));
    }

    pub fn growth(&self) -> Option<MemoryGrowth> {
        self.readings.map(|(first, last)| MemoryGrowth {
            first: first.bytes,
            last: last.bytes,
            span: last.time - first.time,
        })
    }
}

/// None for a process that is ending, which shows no memory.
fn resident_bytes(pid: Pid) -> Option<u64> {
    let mut line = [0; 128];
    let mut file = File::open(format!("/proc/{pid}/statm")).ok()?;
    let length = file.read(&mut line).ok()?;
    let pages = str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?;
    let pages: u64 = pages.parse().ok().filter(|&pages| pages > 0)?;
    pages.checked_mul(procfs::page_size())
}

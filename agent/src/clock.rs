//! The clocks of other processes.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use whyhang_model::Pid;

/// Of all its threads together.
pub fn processor_time(pid: Pid) -> Option<Duration> {
    let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.0));
    clock.and_then(clock_gettime).ok().map(Duration::from)
}

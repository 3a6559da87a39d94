//! How long a rank must stand still before it counts as blocked.

use std::time::Duration;

/// How long a call that MPI is free to finish early must stand still to count as blocked.
pub const SETTLE_TIME: Duration = Duration::from_secs(1);
/// The same where a pause of the network would not be seen.
pub const NETWORK_SETTLE_TIME: Duration = Duration::from_secs(45);
/// The processor time that a rank must have had while it stood still.
pub const MIN_CPU_TIME: Duration = Duration::from_millis(10);
/// A collective is given time for its data at this many bytes a second.
const SLOW_TRANSFER: f64 = 100e6;

pub fn transfer_time(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SLOW_TRANSFER)
}

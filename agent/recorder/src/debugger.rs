//! Waiting for `whyhang debug` to attach.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::agent;
use crate::signals::traps;

/// Returns once the agent traces this process, does not want to, or is gone. `stage` tells it how
/// far the rank has come.
pub fn await_attach(stage: u8) {
    static HAS_WAITED: AtomicBool = AtomicBool::new(false);
    if !agent::is_debugged() || HAS_WAITED.swap(true, Relaxed) {
        return;
    }
    if let Some(gate) = agent::connect_to_gate() {
        traps::install_handler();
        gate.allow_tracing();
        let gate = gate.send(&[stage]);
        while !gate.is_closed() {}
    }
}

//! The timers and signal handlers of a process.

use std::collections::BTreeSet;
use std::fs;

use nix::libc;
use whyhang_model::{Doubt, Pid};
use whyhang_recorder_abi::layout::TIMERS;
use whyhang_target::process::task::Task;

use crate::mpi::record::RecordSummary;

const TIMER_SIGNALS: [i32; TIMERS] = [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF];
/// Handlers of SIGINT, SIGTERM, SIGXCPU and the like are everywhere, and wait for the user or a limit.
const EVENT_SIGNALS: [i32; 4] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGCHLD, libc::SIGIO];
/// The C library keeps 32 and 33 for itself.
const REAL_TIME_SIGNALS: std::ops::RangeInclusive<i32> = 34..=64;

pub fn doubts(pid: Pid, tasks: &[Task], summary: Option<&RecordSummary>) -> BTreeSet<Doubt> {
    let status = procfs::process::Process::new(pid.0).and_then(|process| process.status());
    let (caught, blocked) = status.map_or((u64::MAX, 0), |status| (status.sigcgt, status.sigblk));
    // MPICH handles SIGUSR1.
    let caught = caught & !summary.map_or(0, RecordSummary::runtime_signals);
    // A blocked signal may be waited for.
    let is_expected = |signal| has(caught | blocked, signal);
    let has_child = tasks.iter().any(|task| {
        let children = fs::read(format!("/proc/{pid}/task/{}/children", task.tid));
        !children.is_ok_and(|children| children.is_empty())
    });
    let mut events = (TIMER_SIGNALS.into_iter().chain(EVENT_SIGNALS)).chain(REAL_TIME_SIGNALS);
    let handles_events = events.any(|signal| has(caught, signal));

    // A handler whose timer was never seen may have one that was set past the C library.
    let may_expire = |(signal, armed): (i32, Option<bool>)| {
        armed.map_or(has(caught, signal), |is_armed| {
            is_armed && is_expected(signal)
        })
    };
    let armed = summary.map(RecordSummary::armed_timers).unwrap_or_default();
    let has_timer = TIMER_SIGNALS.into_iter().zip(armed).any(may_expire)
        || fs::read_to_string(format!("/proc/{pid}/timers"))
            .map_or(handles_events, |list| has_posix_timer(&list, is_expected));
    let found = [
        has_timer.then_some(Doubt::Timer),
        handles_events.then_some(Doubt::SignalHandler),
        has_child.then_some(Doubt::ChildProcess),
    ];
    found.into_iter().flatten().collect()
}

fn has(mask: u64, signal: i32) -> bool {
    (1..=64).contains(&signal) && mask >> (signal - 1) & 1 != 0
}

/// Linux does not show whether a timer of `timer_create` is armed, so each counts.
fn has_posix_timer(list: &str, is_expected: impl Fn(i32) -> bool) -> bool {
    let field = |name| {
        let values = list.lines().filter_map(move |line| line.strip_prefix(name));
        values.map(|value| value.split('/').next().unwrap_or_default().trim())
    };
    field("signal:")
        .zip(field("notify:"))
        .any(|(signal, notify)| {
            // Signal 32 makes the C library start a thread.
            notify != "none" && (signal.parse().ok()).is_none_or(|it| it == 32 || is_expected(it))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_posix_timer_counts_if_its_expiry_runs_code() {
        let counts = |signal: i32, notify: &str| {
            let list = format!(
                "ID: 0\nsignal: {signal}/0000000000000000\nnotify: {notify}/pid.7\nClockID: 1\n"
            );
            has_posix_timer(&list, |signal| signal == libc::SIGUSR1)
        };
        assert!(counts(libc::SIGUSR1, "signal") && counts(32, "signal"));
        assert!(!counts(libc::SIGKILL, "signal") && !counts(libc::SIGUSR1, "none"));
        assert!(!has_posix_timer("", |_| true));
    }
}

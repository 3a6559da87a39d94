//! What prevents a proof although all ranks wait: timers, signals, threads and the network.

use whyhang_model::{Doubt, FoldedPeer, RankSet, RankState, Snapshot, Wait};

use crate::wording::english;
use crate::wording::english::agree;

type State = RankState<FoldedPeer>;
type Test<'a> = &'a dyn Fn(&State) -> bool;

/// A thread beside the one that waits, which is not known to wait itself.
fn has_free_thread(state: &State) -> bool {
    state.threads.len() > 1 && (state.threads.iter()).any(|thread| thread.wait == Wait::Nothing)
}

/// It has a handler, and something of its own that may send the signal.
fn expects_signal(state: &State) -> bool {
    state.doubts.contains(&Doubt::SignalHandler)
        && (state.doubts.contains(&Doubt::ChildProcess) || has_free_thread(state))
}

/// Whether its code may run again though no MPI call returns.
pub fn may_be_woken(state: &State) -> bool {
    state.doubts.contains(&Doubt::Timer) || expects_signal(state)
}

/// Whether a call of its may be late only because data is on its way.
pub fn may_await_data(snapshot: &Snapshot, state: &State) -> bool {
    state.doubts.iter().any(|doubt| match doubt {
        Doubt::DataInFlight | Doubt::LargeTransfer => true,
        Doubt::UnseenNetwork => snapshot.hosts.len() > 1,
        _ => false,
    })
}

/// Whether some rank has a thread, a handler or a child that could end the job, though by MPI's
/// rules none of them can end a wait.
pub fn may_end_by_itself(snapshot: &Snapshot) -> bool {
    snapshot.states.keys().any(|state| {
        let mut others = [Doubt::SignalHandler, Doubt::ChildProcess].iter();
        has_free_thread(state) || others.any(|doubt| state.doubts.contains(doubt))
    })
}

/// Why a job in which all ranks wait is not called deadlocked.
pub fn evidence(snapshot: &Snapshot) -> Vec<String> {
    let has = |doubt| move |state: &State| state.doubts.contains(&doubt);
    let may_call = |state: &State| {
        has_free_thread(state) && state.record.as_ref().is_some_and(|it| it.thread_multiple)
    };
    let is_unseen = |state: &State| snapshot.hosts.len() > 1 && has(Doubt::UnseenNetwork)(state);
    let reasons: [(Test, &str); 6] = [
        (&has(Doubt::Timer), "a timer that may yet run a handler"),
        (
            &expects_signal,
            "a signal handler, and a thread or child that may set it off",
        ),
        (
            &may_call,
            "another thread that may yet call MPI; --full shows it",
        ),
        (
            &has(Doubt::DataInFlight),
            "TCP data that is not delivered; the network may be paused",
        ),
        (
            &is_unseen,
            "a network whose pauses whyhang cannot see, and a wait of under 45 s",
        ),
        (
            &has(Doubt::LargeTransfer),
            "a transfer that may still be under way",
        ),
    ];
    let sentences = reasons.into_iter().filter_map(|(holds, what)| {
        let states = snapshot.states.iter().filter(|(state, _)| holds(state));
        let ranks = RankSet::union_of(states.map(|(_, ranks)| ranks));
        let (who, have) = (english::ranks(&ranks), agree(&ranks, "has", "have"));
        (!ranks.is_empty()).then(|| format!("No deadlock is proven, as {who} {have} {what}."))
    });
    sentences.collect()
}

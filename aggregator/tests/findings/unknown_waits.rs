//! Being few is no evidence against a rank that is known to wait for the others.

use crate::job::Source::*;
use crate::job::*;

#[test]
fn a_rank_in_a_barrier_is_not_blamed_for_those_that_poll() {
    let job = [
        inside("Test"),
        inside("Test"),
        collecting(WORLD, &[], "Barrier"),
    ];
    for source in [Records, Queues, Stacks] {
        expect(source, &job, &[("unknown-wait", "0-1")]);
    }
}

#[test]
fn by_stacks_alone_few_are_suspect_only_if_the_rest_wait_for_them_too() {
    let job = |others: &str| [inside("Finalize"), inside(others), inside(others)];
    for others in ["Waitall", "Recv"] {
        let words = expect(Stacks, &job(others), &[("unknown-wait", "1-2")]);
        assert!(words.contains("while rank 0 is in MPI_Finalize"), "{words}");
    }
    expect(Stacks, &job("Allreduce"), &[("small-group", "0")]);
}

#[test]
fn a_rank_that_is_done_is_not_blamed_for_requests_that_are_not_followed() {
    let waiting = inside("Waitall").with(|it| it.call.as_mut().unwrap().has_unknown = true);
    let job = [inside("Finalize"), waiting.clone(), waiting];
    let words = expect(Records, &job, &[("unknown-wait", "1-2")]);
    assert!(words.contains("does not follow the request"), "{words}");
}

#[test]
fn a_small_group_keeps_the_ranks_that_are_not_known_to_wait() {
    let barrier = collecting(WORLD, &[], "Barrier");
    let elsewhere = barrier.clone().through(&["app:main", "app:output"]);
    let job = [inside("Comm_accept"), elsewhere, barrier.clone(), barrier];
    expect(Records, &job, &[("small-group", "0")]);
}

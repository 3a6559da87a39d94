//! No cycle passes through a rank whose wait may be over.

use crate::job::Source::*;
use crate::job::*;

fn pair() -> [Process; 2] {
    [1, 0].map(|from| inside("Recv").receives(WORLD, from))
}

#[test]
fn a_stopped_rank_is_in_no_cycle_and_hides_no_other() {
    let [first, second] = pair();
    let (through, beside) = (
        [first.clone(), second.clone().stopped()],
        [first, second, outside().stopped()],
    );
    for source in [Records, Queues] {
        expect(source, &through, &[("stopped", "1")]);
    }
    expect(
        Records,
        &beside,
        &[("receive-cycle", "0-1"), ("stopped", "2")],
    );
    expect(
        Queues,
        &beside,
        &[("stopped", "2"), ("receive-cycle", "0-1")],
    );
}

#[test]
fn a_record_that_is_torn_or_has_moved_on_is_in_no_cycle() {
    let (mut torn, mut moved) = (pair(), pair());
    torn[1].record.complete = false;
    moved[1].record.quiet = None;
    for job in [torn, moved] {
        expect(Records, &job, &[("unknown-wait", "1")]);
    }
}

#[test]
fn a_rank_that_has_left_a_collective_does_not_wait_in_a_cycle_with_those_still_in_it() {
    let reducing = collecting(WORLD, &[], "Allreduce");
    let ahead = inside("Waitall")
        .after(WORLD, &["Allreduce"])
        .receives(WORLD, 1);
    let job = [reducing.clone().stopped(), reducing, ahead];
    for source in [Records, Queues] {
        expect(source, &job, &[("stopped", "0")]);
    }
}

#[test]
fn a_transfer_that_is_held_up_explains_a_wait() {
    // Rank 1 waits for its large send alone. The small one is buffered, and the receive is early.
    let exchanging = inside("Waitall").sends(0, 1 << 20);
    let receiver = inside("Recv").receives(WORLD, 1);
    let behind = inside("Recv").receives(COPY, 1);
    for (source, exchanging) in [
        (Records, exchanging.clone().sends(2, 8)),
        (Queues, exchanging.receives(WORLD, 2).for_later()),
    ] {
        let job = [receiver.clone().stopped(), exchanging, behind.clone()];
        expect(source, &job, &[("stopped", "0")]);
    }
}

#[test]
fn a_nonblocking_reduction_that_is_held_up_explains_a_wait() {
    let waiting = |from| {
        let mut process = inside("Wait").receives(WORLD, from).for_later();
        process
            .queues
            .extend(collecting(WORLD, &[], "Iallreduce").queues);
        process
    };
    let job = [outside().stopped(), waiting(2), waiting(1)];
    expect(Queues, &job, &[("stopped", "0")]);
}

use whyhang_model::Rank;
use whyhang_model::check::{ForcedMatch, Race};
use whyhang_trace::*;

use crate::traces::{self, Tracer, trace};

fn order(race: &Race) -> Vec<(u32, u64, u32)> {
    race.order
        .iter()
        .map(|it| (it.rank.0, it.ordinal, it.source.0))
        .collect()
}

const FORCED: ForcedMatch = ForcedMatch {
    rank: Rank(0),
    ordinal: 1,
    source: Rank(2),
};

#[test]
fn a_race_that_would_hang_comes_first_with_the_matches_that_lead_to_it() {
    let run = trace(4, |mpi| match mpi.rank {
        0 => {
            mpi.recv_any(1, 1);
            mpi.recv(3, 1);
        }
        3 => {
            [1, 2].into_iter().for_each(|from| mpi.recv_any(from, 0));
            mpi.send(0, 1);
        }
        _ => {
            mpi.send(3, 0);
            (mpi.rank == 1).then(|| mpi.send(0, 1));
        }
    });
    let outcome = run.check();
    assert_eq!(outcome.check.faults, []);
    let races = outcome
        .trials
        .iter()
        .map(|race| (race.would_hang(), order(race)));
    assert_eq!(
        Vec::from_iter(races),
        [(true, vec![(3, 1, 1), (0, 1, 3)]), (false, vec![(3, 1, 2)])]
    );
}

#[test]
fn a_barrier_or_a_reply_orders_the_senders_and_a_broadcast_need_not() {
    let races = |between: fn(&mut Tracer)| {
        let run = trace(3, |mpi| {
            for sender in [1, 2] {
                (mpi.rank == 0).then(|| mpi.recv_any(sender, 0));
                (mpi.rank == sender).then(|| mpi.send(0, 0));
                between(mpi);
            }
        });
        run.check().check.races.len()
    };
    assert_eq!(races(|mpi| mpi.all(CollectiveKind::Barrier)), 0);
    assert_eq!(races(|mpi| mpi.bcast(0)), 0);
    assert_eq!(races(|mpi| mpi.bcast(1)), 1);
}

#[test]
fn the_races_of_a_task_farm_are_one_with_a_count() {
    let check = trace(4, |mpi| traces::farm(mpi, 300)).check().check;
    assert_eq!(
        (check.faults.len(), check.races.len(), check.races[0].count),
        (0, 1, 299)
    );
}

#[test]
fn a_message_that_passes_a_forced_receive_confirms_nothing_where_windows_may_order_the_ranks() {
    let has_followed = |kind| {
        let run = trace(3, |mpi| {
            let object = mpi.id();
            mpi.created(kind, object, None);
            if mpi.rank > 0 {
                return mpi.send(0, 0);
            }
            let request = mpi.irecv_any(2, 0);
            mpi.recv(1, 0);
            mpi.wait(&[request]);
        });
        run.has_followed(&[FORCED])
    };
    assert!(has_followed(ObjectKind::Datatype) && !has_followed(ObjectKind::Window));
}

#[test]
fn only_a_forced_match_that_could_have_happened_by_itself_counts() {
    let hang = |sender: i32| {
        trace(3, |mpi| {
            mpi.state = TraceState::Open;
            if mpi.rank == 0 {
                let requests =
                    [ANY, 2].map(|from| mpi.receive_as(Form::Immediate, [from, 0], None));
                let site = mpi.site("MPI_Waitall");
                mpi.push(Event::Wait {
                    site,
                    mode: WaitMode::All,
                    polls: false,
                    requests: List::of(&requests),
                });
            } else if mpi.rank == sender {
                mpi.send(0, 0);
            }
        })
    };
    assert!(hang(2).has_followed(&[FORCED]));
    assert!(!hang(1).has_followed(&[FORCED]));

    // The wildcard would have taken rank 1's message, without which rank 2 does not send.
    let passed_over = trace(3, |mpi| match mpi.rank {
        0 => {
            let request = mpi.irecv_any(2, 0);
            mpi.recv(1, 0);
            mpi.send(2, 0);
            mpi.wait(&[request]);
        }
        _ => {
            (mpi.rank == 2).then(|| mpi.recv(0, 0));
            mpi.send(0, 0);
        }
    });
    assert!(!passed_over.has_followed(&[FORCED]));
}

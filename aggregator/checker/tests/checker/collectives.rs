use whyhang_model::check::{Difference, FaultKind, Root, TypeMismatch};
use whyhang_trace::CollectiveKind::*;
use whyhang_trace::*;

use crate::traces::{BYTE, FLOAT, INT, PACKED, Tracer, data};
use crate::{assert_clean, calls, kinds, the_fault};

/// Of a job in which rank 2 changes one call.
fn difference(kind: CollectiveKind, change: impl Fn(&mut Collective)) -> Difference {
    let fault = the_fault(4, |mpi| {
        let mut call = mpi.collective(kind, (kind == Reduce).then_some(0));
        (mpi.rank == 2).then(|| change(&mut call));
        let request = mpi.make(call);
        mpi.wait(&[request]);
    });
    assert_eq!(
        fault
            .calls
            .iter()
            .map(|it| it.ranks.to_string())
            .collect::<Vec<_>>(),
        ["2", "0-1,3"]
    );
    let FaultKind::CollectiveMismatch {
        number: 1,
        difference,
    } = fault.kind
    else {
        panic!("{fault:?}")
    };
    difference
}

fn mismatch(size: i32, program: impl Fn(&mut Tracer)) -> (String, TypeMismatch) {
    let fault = the_fault(size, program);
    let FaultKind::TypeMismatch(mismatch) = fault.kind.clone() else {
        panic!("{fault:?}")
    };
    (calls(&fault), mismatch)
}

#[test]
fn the_odd_member_comes_first() {
    assert_eq!(difference(Allreduce, |it| it.kind = Scan), Difference::Call);
    assert_eq!(
        difference(Barrier, |it| it.form = Form::Immediate),
        Difference::Form
    );
    assert_eq!(
        difference(Reduce, |it| it.root = Some(1)),
        Difference::Root(Root::Rank(1), Root::Rank(0))
    );
    assert_eq!(
        difference(Reduce, |it| it.reduction =
            Some(Reduction::Predefined("MPI_MAX"))),
        Difference::Operation(Some("MPI_MAX".into()), Some("MPI_SUM".into()))
    );
    assert_eq!(
        difference(Allreduce, |it| it.in_place = true),
        Difference::InPlace
    );
}

#[test]
fn the_functions_of_operations_are_compared_only_at_one_place() {
    let program = |has_two_places: bool| {
        kinds(2, |mpi| {
            mpi.line = has_two_places.then_some(1 + mpi.rank as u32);
            let (call, function) = (mpi.collective(Allreduce, None), 1 + mpi.rank as u64);
            let reduction = Some(Reduction::User {
                commutes: true,
                function,
            });
            mpi.make(Collective { reduction, ..call });
        })
    };
    assert_eq!((program(false).len(), program(true).len()), (1, 0));
}

#[test]
fn a_skipped_collective_does_not_make_all_later_ones_faults() {
    let fault = the_fault(3, |mpi| {
        (mpi.rank > 0).then(|| mpi.bcast(1));
        mpi.all(Barrier);
        mpi.all(Allreduce);
    });
    assert_eq!(calls(&fault), "MPI_Barrier 0, MPI_Bcast 1-2");
    let fault = the_fault(3, |mpi| (0..mpi.rank * 2).for_each(|_| mpi.bcast(1)));
    assert_eq!(calls(&fault), "MPI_Bcast 1-2, MPI_Finalize 0");
}

#[test]
fn messages_follow_the_rule_of_prefixes() {
    let message = |sent: fn(&mut Tracer) -> Data, room: Data| {
        let found = kinds(2, |mpi| {
            mpi.data = if mpi.rank == 0 { sent(mpi) } else { room };
            if mpi.rank == 0 {
                mpi.send(1, 0)
            } else {
                mpi.recv(0, 0)
            }
        });
        found.first().map(|kind| match kind {
            FaultKind::TypeMismatch(it) => it.element.as_ref().map(|element| element.index),
            other => panic!("{other:?}"),
        })
    };
    assert_eq!(
        message(|mpi| data(2, mpi.datatype(&[data(3, INT)])), data(7, INT)),
        None
    );
    assert_eq!(
        message(|mpi| data(2, mpi.datatype(&[data(3, INT)])), data(5, INT)),
        Some(None)
    );
    assert_eq!(
        message(
            |mpi| data(1, mpi.datatype(&[data(3, INT), data(1, FLOAT)])),
            data(4, INT)
        ),
        Some(Some(3))
    );
    assert_eq!(message(|_| data(0, FLOAT), data(1, INT)), None);
    assert_eq!(message(|_| data(1, INT), data(4, BYTE)), Some(Some(0)));
    assert_eq!(message(|_| data(2, INT), data(8, PACKED)), None);
    assert_eq!(message(|_| data(8, PACKED), data(2, FLOAT)), None);
    assert_eq!(message(|_| data(2, INT), data(7, PACKED)), Some(None));
}

#[test]
fn a_wildcard_that_died_of_a_long_message_is_paired_with_it() {
    let (calls, _) = mismatch(2, |mpi| {
        (mpi.data, mpi.state) = (data(2 - mpi.rank as u64, INT), TraceState::Open);
        match mpi.rank {
            0 => mpi.send(1, 0),
            _ => _ = mpi.receive_as(Form::Blocking, [ANY, ANY], None),
        }
    });
    assert_eq!(calls, "MPI_Send 0, MPI_Recv 1");
}

#[test]
fn a_receive_that_returned_an_error_is_paired_with_a_message_that_is_too_long() {
    let program = |count: u64| {
        kinds(2, |mpi| {
            if mpi.rank == 0 {
                mpi.data = data(count, INT);
                return mpi.send(1, 0);
            }
            mpi.receive_as(Form::Blocking, [0, 0], None);
            mpi.push(Event::Failed {
                site: 1,
                ends_call: true,
            });
        })
    };
    assert!(matches!(
        (&program(1)[..], &program(2)[..]),
        ([], [FaultKind::TypeMismatch(_)])
    ));
}

#[test]
fn collectives_need_equal_signatures() {
    for (odd, root) in [(3, 0), (0, 0)] {
        for (kind, root) in [
            (Bcast, Some(root)),
            (Gather, Some(root)),
            (Scatter, Some(root)),
            (Alltoall, None),
            (Allreduce, None),
        ] {
            let fault = the_fault(4, |mpi| {
                mpi.data = data(if mpi.rank == odd { 3 } else { 2 }, INT);
                let call = mpi.collective(kind, root);
                mpi.make(call);
            });
            assert_eq!(
                fault.calls[0].ranks.to_string(),
                odd.to_string(),
                "{kind:?}"
            );
            assert!(
                matches!(fault.kind, FaultKind::TypeMismatch(it) if it.first.count == 3 && it.second.count == 2)
            );
        }
    }
    assert_clean(3, |mpi| {
        mpi.data = if mpi.rank == 0 {
            data(1, mpi.datatype(&[data(2, INT)]))
        } else {
            data(2, INT)
        };
        mpi.bcast(0);
        mpi.data = data(0, if mpi.rank == 0 { INT } else { FLOAT });
        mpi.all(Alltoall);
    });
}

#[test]
fn counts_for_each_peer_are_compared_pair_by_pair() {
    let program = |extra: u64| {
        move |mpi: &mut Tracer| {
            let own = mpi.rank as u64;
            let sent = [0, 1, 2].map(|to| data(10 * own + to, INT));
            let received = [0, 1, 2].map(|from| {
                data(
                    10 * from + own + u64::from((from, own) == (2, 1)) * extra,
                    INT,
                )
            });
            let (sent, received) = (
                Amounts::PerPeer(List::of(&sent)),
                Amounts::PerPeer(List::of(&received)),
            );
            let call = mpi.collective(Alltoallv, None);
            mpi.make(Collective {
                sent,
                received,
                ..call
            });
        }
    };
    assert_clean(3, program(0));
    let (calls, found) = mismatch(3, program(1));
    assert_eq!(
        (&calls[..], found.first.count, found.second.count),
        ("MPI_Alltoall 2, MPI_Alltoall 1", 21, 22)
    );
}

#[test]
fn an_intercommunicator_has_its_own_rules() {
    let program = |roots: [i32; 4]| {
        kinds(4, |mpi| {
            let (groups, side) = ([[0, 1], [2, 3]], mpi.rank as usize / 2);
            mpi.comm = mpi.members(2, &groups[side], &groups[1 - side]);
            let amounts = |side: usize| Amounts::Same(data(1 + side as u64, INT));
            let call = mpi.collective(Allgather, None);
            mpi.make(Collective {
                sent: amounts(side),
                received: amounts(1 - side),
                ..call
            });
            let (root, call) = (roots[mpi.rank as usize], mpi.collective(Bcast, None));
            let used = |is_used: bool| {
                if is_used {
                    amounts(0)
                } else {
                    Amounts::Ignored
                }
            };
            mpi.make(Collective {
                root: Some(root),
                sent: used(root == ROOT),
                received: used(root >= 0),
                ..call
            });
        })
    };
    assert_eq!(program([PROC_NULL, ROOT, 1, 1]), []);
    for roots in [
        [PROC_NULL, ROOT, 1, 0],
        [PROC_NULL, PROC_NULL, 1, 1],
        [ROOT, ROOT, 1, 1],
    ] {
        let found = program(roots);
        assert!(
            matches!(
                found[..],
                [FaultKind::CollectiveMismatch {
                    number: 2,
                    difference: Difference::Root(..)
                }]
            ),
            "{found:?}"
        );
    }
}

#[test]
fn neighbours_must_name_each_other() {
    let program = |source_of_first: i32| {
        kinds(3, |mpi| {
            let [left, right] = mpi.neighbours();
            let (sources, destinations) = (
                [if mpi.rank == 0 { source_of_first } else { left }],
                [right],
            );
            mpi.push(Event::Neighbours {
                object: mpi.comm,
                sources: List::of(&sources),
                destinations: List::of(&destinations),
            });
            let amounts = |rank: i32| Amounts::Same(data(rank as u64, INT));
            let call = mpi.collective(NeighborAllgather, None);
            mpi.make(Collective {
                sent: amounts(mpi.rank),
                received: amounts(left),
                ..call
            });
        })
    };
    assert_eq!(program(2), []);
    assert_eq!(
        program(1),
        [FaultKind::CollectiveMismatch {
            number: 1,
            difference: Difference::Neighbours
        }]
    );
}

#[test]
fn persistent_collectives_may_start_in_any_order() {
    assert_clean(2, |mpi| {
        let mut requests = [Barrier, Allreduce].map(|kind| {
            let call = mpi.collective(kind, None);
            mpi.make(Collective {
                form: Form::Persistent,
                ..call
            })
        });
        requests.rotate_left(mpi.rank as usize);
        let site = mpi.site("MPI_Startall");
        mpi.push(Event::Start {
            site,
            requests: List::of(&requests),
        });
        mpi.wait(&requests);
    });
}

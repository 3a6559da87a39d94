use whyhang_model::check::FaultKind::*;
use whyhang_model::check::{Epoch, Handle, LeakSign, RequestProblem};
use whyhang_trace::*;

use crate::traces::{INT, Tracer, data, trace};
use crate::{assert_clean, calls, kinds, the_fault};

fn free(mpi: &mut Tracer, request: RequestId) {
    let site = mpi.site("MPI_Request_free");
    mpi.push(Event::FreeRequest { site, request });
}

#[test]
fn a_message_that_nobody_takes_is_found_among_many_that_are() {
    let fault = the_fault(2, |mpi| match mpi.rank {
        0 => (0..100).for_each(|tag| mpi.send(1, tag)),
        _ => (1..100).for_each(|tag| mpi.recv(0, tag)),
    });
    assert_eq!(
        (&fault.kind, &calls(&fault)[..], fault.count),
        (&UnreceivedMessage, "MPI_Send 0", 1)
    );
}

#[test]
fn a_receive_with_an_unknown_result_may_have_taken_it() {
    assert_clean(2, |mpi| {
        if mpi.rank == 0 {
            return mpi.send(1, 0);
        }
        let (request, site) = (
            mpi.receive_as(Form::Immediate, [ANY, 0], None),
            mpi.site("MPI_Cancel"),
        );
        mpi.push(Event::Cancel { site, request });
        free(mpi, request);
    });
}

#[test]
fn requests_are_completed_or_freed_where_that_is_safe() {
    let program = |finish: fn(&mut Tracer, RequestId)| {
        kinds(2, |mpi| {
            let request = if mpi.rank == 0 {
                mpi.isend(1, 0)
            } else {
                mpi.irecv(0, 0)
            };
            finish(mpi, request);
        })
    };
    assert_eq!(
        program(|_, _| {}),
        vec![UnfinishedRequest(RequestProblem::NeverCompleted); 2]
    );
    assert_eq!(program(free), [UnfinishedRequest(RequestProblem::Freed)]);
    let then_meet = |mpi: &mut Tracer, request| {
        free(mpi, request);
        mpi.all(CollectiveKind::Barrier);
    };
    assert_eq!(program(then_meet), []);
}

#[test]
fn a_persistent_request_that_is_waited_for_must_have_been_started() {
    let fault = the_fault(1, |mpi| {
        let (request, site) = (mpi.send_as(Form::Persistent, 0, 0), mpi.site("MPI_Wait"));
        mpi.push(Event::WaitUnstarted { site, request });
        free(mpi, request);
    });
    assert_eq!(fault.kind, UnfinishedRequest(RequestProblem::NeverStarted));
}

#[test]
fn epochs_are_closed_before_the_window_is_freed() {
    let program = |steps: &'static str| {
        kinds(1, |mpi| {
            mpi.comm = mpi.members(2, &[0], &[]);
            let (window, site) = (mpi.comm, mpi.site("MPI_Put"));
            let epoch = |call| Event::Epoch {
                site,
                window,
                call,
                assertion: 0,
            };
            for step in steps.split(' ') {
                match step {
                    "fence" => mpi.all(CollectiveKind::Fence),
                    "lock" => mpi.call(epoch(EpochCall::Lock {
                        target: 0,
                        exclusive: false,
                    })),
                    "unlock" => mpi.call(epoch(EpochCall::Unlock { target: 0 })),
                    "post" => mpi.call(epoch(EpochCall::Post { group: List::EMPTY })),
                    _ => mpi.push(Event::Access {
                        site,
                        window,
                        target: 0,
                        at_origin: mpi.data,
                        at_target: mpi.data,
                        request: 0,
                    }),
                }
            }
            mpi.all(CollectiveKind::Free);
        })
    };
    assert_eq!(program("fence put fence lock put unlock"), []);
    assert_eq!(program("fence put"), [OpenEpoch(Epoch::Fence)]);
    assert_eq!(program("put fence"), [OpenEpoch(Epoch::Unopened)]);
    assert_eq!(program("lock put"), [OpenEpoch(Epoch::Lock)]);
    assert_eq!(program("post"), [OpenEpoch(Epoch::Exposure)]);
}

fn make_types(mpi: &mut Tracer, count: usize, in_one_variable: bool) -> Vec<TypeId> {
    let mut all = Vec::new();
    for _ in 0..count {
        let datatype = mpi.datatype(&[data(2, INT)]);
        mpi.created(
            ObjectKind::Datatype,
            datatype,
            all.last().copied().filter(|_| in_one_variable),
        );
        all.push(datatype);
    }
    all
}

#[test]
fn leaks_are_told_from_objects_that_are_left() {
    let leak = |sign| {
        vec![Leak {
            handle: Handle::Datatype,
            sign,
        }]
    };
    assert_eq!(
        kinds(1, |mpi| _ = make_types(mpi, 5, true)),
        leak(LeakSign::LostHandle)
    );
    assert_eq!(
        kinds(1, |mpi| _ = make_types(mpi, 50, false)),
        leak(LeakSign::Growth)
    );
    let frees_the_second = |mpi: &mut Tracer| {
        let (object, site) = (make_types(mpi, 2, true)[1], mpi.site("MPI_Type_free"));
        mpi.push(Event::Freed { site, object });
    };
    assert_eq!(kinds(1, frees_the_second), leak(LeakSign::LostHandle));

    let uses_a_table = |mpi: &mut Tracer| {
        for datatype in make_types(mpi, 50, true).into_iter().step_by(9) {
            mpi.data = data(1, datatype);
            mpi.bcast(0);
        }
    };
    let programs: [(fn(&mut Tracer), u64); 2] = [
        (|mpi| _ = make_types(mpi, 1, false), 2),
        (uses_a_table, 100),
    ];
    for (program, count) in programs {
        let check = trace(2, program).check().check;
        assert_eq!(
            (
                check.faults,
                check.leftovers.len(),
                check.leftovers[0].count
            ),
            (vec![], 1, count)
        );
    }
}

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
fn a_wait_for_an_unstarted_request_is_a_fault_if_it_has_another_end() {
    let program = |has_other_end: bool| {
        kinds(2, |mpi| {
            let request = match mpi.rank {
                0 => mpi.send_as(Form::Persistent, 1, 0),
                _ if has_other_end => mpi.receive_as(Form::Persistent, [0, 0], None),
                _ => return,
            };
            let site = mpi.site("MPI_Wait");
            mpi.push(Event::WaitUnstarted { site, request });
            free(mpi, request);
        })
    };
    assert_eq!(program(false), []);
    assert_eq!(
        program(true),
        vec![UnfinishedRequest(RequestProblem::NeverStarted); 2]
    );
}

#[test]
fn a_send_that_was_never_started_explains_the_hang_of_its_receiver() {
    let fault = the_fault(2, |mpi| {
        mpi.state = TraceState::Open;
        let (request, site) = (
            mpi.send_as(Form::Persistent, 1 - mpi.rank, 0),
            mpi.site("MPI_Wait"),
        );
        mpi.push(Event::WaitUnstarted { site, request });
        (mpi.rank == 1).then(|| mpi.receive_as(Form::Blocking, [0, 0], None));
    });
    assert_eq!(calls(&fault), "MPI_Isend 0, MPI_Wait 0");
    let left = the_fault(1, |mpi| _ = mpi.send_as(Form::Persistent, 0, 0));
    assert_eq!(calls(&left), "MPI_Isend 0, MPI_Finalize 0");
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
    let uses_each = |mpi: &mut Tracer| {
        for _ in 0..10 {
            mpi.data = data(1, make_types(mpi, 1, false)[0]);
            mpi.bcast(0);
        }
    };
    assert_eq!(kinds(1, uses_each), leak(LeakSign::Growth));
    let on_two_lines = |mpi: &mut Tracer| {
        let (first, second) = (make_types(mpi, 1, false)[0], mpi.id());
        mpi.created(ObjectKind::Datatype, second, Some(first));
    };
    assert_eq!(kinds(1, on_two_lines), leak(LeakSign::LostHandle));

    let uses_a_table = |mpi: &mut Tracer| {
        for datatype in make_types(mpi, 20, true).into_iter().skip(19) {
            mpi.data = data(1, datatype);
            mpi.bcast(0);
        }
    };
    type Program = fn(&mut Tracer);
    let programs: [(Program, u64); 2] =
        [(|mpi| _ = make_types(mpi, 1, false), 2), (uses_a_table, 40)];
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

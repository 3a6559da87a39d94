use whyhang_model::check::FaultKind::*;
use whyhang_model::gap::CheckReason;
use whyhang_trace::*;

use crate::traces::{self, Tracer, trace};
use crate::{assert_clean, calls, kinds, the_fault};

#[test]
fn a_ring_of_sends_is_one_fault_however_often_it_is_met() {
    let fault = the_fault(5, |mpi| {
        let [left, right] = mpi.neighbours();
        for _ in 0..1000 {
            mpi.send(right, 0);
            mpi.recv(left, 0);
        }
    });
    assert_eq!(
        (&fault.kind, fault.count),
        (&BufferedSend { cycle: 1 }, 1000)
    );
    assert_eq!(calls(&fault), "MPI_Send 0-4, MPI_Recv 0-4");
}

#[test]
fn one_run_lists_every_place() {
    let found = kinds(2, |mpi| {
        traces::send_cycles(mpi, 1);
        if mpi.rank == 0 {
            let request = mpi.isend(1, 0);
            mpi.wait(&[request]);
            mpi.all(CollectiveKind::Barrier);
            mpi.bcast(0);
            mpi.send(1, 0);
        } else {
            mpi.all(CollectiveKind::Barrier);
            mpi.recv(0, 0);
            mpi.recv(0, 0);
            mpi.bcast(0);
        }
    });
    let expected = [
        BufferedSend { cycle: 1 },
        BufferedSend { cycle: 2 },
        UnsynchronizedCollective { cycle: 2 },
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_wildcard_that_no_other_message_can_reach_is_no_excuse() {
    let fault = the_fault(3, |mpi| {
        match mpi.rank {
            0 => (0..2).for_each(|tag| mpi.send(1, tag)),
            1 => [1, 0].into_iter().for_each(|tag| mpi.recv_any(0, tag)),
            _ => {}
        }
        mpi.all(CollectiveKind::Barrier);
    });
    assert_eq!(calls(&fault), "MPI_Send 0, MPI_Recv 1");
}

/// Rank 0 got rank 2's message first only because rank 1's was buffered.
fn overtaken(mpi: &mut Tracer, receive_both: impl Fn(&mut Tracer)) {
    match mpi.rank {
        0 => receive_both(mpi),
        1 => [0, 2].into_iter().for_each(|to| mpi.send(to, 0)),
        _ => {
            mpi.recv(1, 0);
            mpi.send(0, 0);
        }
    }
}

#[test]
fn matches_that_would_come_out_differently_are_not_accused() {
    let by_name = |mpi: &mut Tracer| [2, 1].into_iter().for_each(|from| mpi.recv(from, 0));
    assert_eq!(
        kinds(3, |mpi| overtaken(mpi, by_name)),
        [BufferedSend { cycle: 3 }]
    );
    assert_clean(3, |mpi| {
        overtaken(mpi, |mpi| {
            [2, 1].into_iter().for_each(|from| mpi.recv_any(from, 0))
        })
    });
    for polls in [false, true] {
        let probe_first = |mpi: &mut Tracer| {
            for from in [2, 1] {
                mpi.probe_any(polls, from, 0);
                mpi.recv(from, 0);
            }
        };
        assert_clean(3, |mpi| overtaken(mpi, probe_first));
    }
    assert_clean(5, |mpi| traces::farm(mpi, 100));
}

#[test]
fn a_test_or_a_wait_for_any_may_return_without_the_send() {
    let program = |finish: fn(&mut Tracer, [RequestId; 2])| {
        kinds(2, |mpi| {
            let other = 1 - mpi.rank;
            let requests = [mpi.isend(other, 0), mpi.irecv(other, 1)];
            mpi.send(other, 1);
            finish(mpi, requests);
            mpi.recv(other, 0);
            mpi.wait(&requests[1..]);
        })
    };
    assert_eq!(
        program(|mpi, all| mpi.wait(&all[..1])),
        [BufferedSend { cycle: 1 }]
    );
    assert_eq!(program(|mpi, all| mpi.test(all[0])), []);
    assert_eq!(
        program(|mpi, all| mpi.complete(WaitMode::Any, false, &all, &all[..1])),
        []
    );
    let cancel = |mpi: &mut Tracer, all: [RequestId; 2]| {
        let site = mpi.site("MPI_Cancel");
        mpi.push(Event::Cancel {
            site,
            request: all[0],
        });
        mpi.wait(&all[..1]);
    };
    assert_eq!(program(cancel), []);
}

#[test]
fn a_buffered_send_waits_only_when_its_buffer_is_detached() {
    let program = |detaches_first: bool| {
        kinds(2, |mpi| {
            mpi.mode = SendMode::Buffered;
            mpi.send(1 - mpi.rank, 0);
            let site = mpi.site("MPI_Buffer_detach");
            detaches_first.then(|| mpi.call(Event::DetachBuffer { site }));
            mpi.recv(1 - mpi.rank, 0);
            mpi.call(Event::DetachBuffer { site });
        })
    };
    assert_eq!(
        (program(false), program(true)),
        (vec![], vec![BufferedSend { cycle: 1 }])
    );
}

#[test]
fn a_sparse_exchange_with_a_nonblocking_barrier_is_correct() {
    assert_clean(4, |mpi| {
        let [left, right] = mpi.neighbours();
        mpi.mode = SendMode::Synchronous;
        for round in 0..4 {
            let sent = mpi.isend(right, round % 2);
            let receive = |mpi: &mut Tracer| {
                mpi.probe_any(true, left, round % 2);
                mpi.recv(left, round % 2);
            };
            (mpi.rank == 0).then(|| receive(mpi));
            mpi.test(sent);
            let barrier = mpi.collective(CollectiveKind::Barrier, None);
            let barrier = mpi.make(Collective {
                form: Form::Immediate,
                ..barrier
            });
            (mpi.rank > 0).then(|| receive(mpi));
            mpi.test(barrier);
        }
    });
}

#[test]
fn threads_are_a_gap_and_no_cycle() {
    let run = trace(2, |mpi| {
        mpi.send(1 - mpi.rank, 0);
        mpi.push(Event::Thread { thread: 1 });
        mpi.recv(1 - mpi.rank, 0);
    });
    let outcome = run.check();
    assert_eq!(outcome.check.faults, []);
    assert_eq!(outcome.gaps, [(CheckReason::Threads, (0..2).into())].into());
}

#[test]
fn a_cycle_before_the_second_thread_is_a_fault() {
    let found = kinds(2, |mpi| {
        traces::send_cycles(mpi, 1);
        mpi.push(Event::Thread { thread: 1 });
        mpi.all(CollectiveKind::Barrier);
    });
    assert_eq!(found, [BufferedSend { cycle: 1 }]);
}

#[test]
fn a_cut_trace_shows_the_faults_before_the_cut_and_no_others() {
    let run = trace(2, |mpi| {
        traces::send_cycles(mpi, 1);
        match mpi.rank {
            0 => mpi.state = TraceState::DiskFull,
            _ => {
                mpi.send(0, 0);
                mpi.all(CollectiveKind::Barrier);
            }
        }
    });
    let outcome = run.check();
    assert_eq!(
        Vec::from_iter(outcome.check.faults.iter().map(|it| &it.kind)),
        [&BufferedSend { cycle: 1 }]
    );
    assert_eq!(
        outcome.gaps,
        [(CheckReason::WriteFailed, (0..1).into())].into()
    );
}

#[test]
fn no_prefix_of_a_correct_trace_is_accused_or_passes_as_clean() {
    let mut run = trace(3, |mpi| {
        traces::halo(mpi, 2);
        traces::farm(mpi, 4);
    });
    for rank in 0..3 {
        let whole = run.0[rank].0.clone();
        for length in 0..whole.len() {
            run.0[rank].0 = whole[..length].to_vec();
            let outcome = run.check();
            assert_eq!(outcome.check.faults, []);
            assert!(outcome.gaps.keys().any(CheckReason::cuts_short));
        }
        run.0[rank].0 = whole;
    }
}

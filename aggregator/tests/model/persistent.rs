//! The same check for partitioned requests and persistent collectives. These are matched when they
//! are made, so a program has just one future.

use super::*;

const SIZE: usize = 3;
/// Two persistent collectives, and then a partitioned transfer from each rank to the next.
const COLLECTIVES: usize = 2;
const SEND: usize = 2;
const RECEIVE: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Start(usize),
    Ready,
    /// For the active requests whose bits are set.
    Wait(u8),
    Compute,
}

#[derive(Clone, Copy, Debug, Default)]
struct Process {
    at: usize,
    starts: [u64; 4],
    active: [bool; 4],
    is_ready: bool,
}

/// With `is_eager`, the library buffers sends, and lets rank 0 leave the first collective at once.
fn is_complete(job: &[Process], own: usize, request: usize, is_eager: bool) -> bool {
    let start = job[own].starts[request];
    let (next, previous) = (&job[(own + 1) % SIZE], &job[(own + SIZE - 1) % SIZE]);
    match request {
        SEND => job[own].is_ready && (is_eager || next.starts[RECEIVE] >= start),
        RECEIVE => (previous.starts[SEND], previous.is_ready) >= (start, true),
        0 if is_eager && own == 0 => true,
        _ => job.iter().all(|it| it.starts[request] >= start),
    }
}

fn awaited(process: &Process, bits: u8) -> impl Iterator<Item = usize> + use<> {
    let active = process.active;
    (0..4).filter(move |&request| active[request] && bits >> request & 1 == 1)
}

fn run(programs: &[Vec<Step>], job: &mut [Process], is_eager: bool, computes: bool) {
    for own in (0..SIZE).cycle().take(SIZE * programs.concat().len()) {
        let mut process = job[own];
        match programs[own].get(process.at) {
            Some(&Step::Start(request)) if !process.active[request] => {
                (process.active[request], process.starts[request]) =
                    (true, process.starts[request] + 1);
                process.is_ready &= request != SEND;
            }
            Some(Step::Start(_)) => {}
            Some(Step::Ready) => process.is_ready |= process.active[SEND],
            Some(&Step::Wait(bits))
                if awaited(&process, bits).all(|it| is_complete(job, own, it, is_eager)) =>
            {
                awaited(&process, bits).for_each(|request| process.active[request] = false);
            }
            Some(Step::Compute) if computes => {}
            _ => continue,
        }
        job[own] = Process {
            at: process.at + 1,
            ..process
        };
    }
}

fn rank_state(process: &Process, own: usize, step: Option<&Step>) -> RankState {
    let mut state = state(
        &Machine::start(&vec![vec![]; SIZE]),
        &vec![vec![]; SIZE],
        own,
    );
    let (record, mut operations) = (state.record.as_mut().unwrap(), Vec::new());
    let world = record.objects.get_mut(&WORLD).unwrap();
    world.collectives = COLLECTIVES as u64;
    for request in 0..4 {
        let peer = (own + if request == SEND { 1 } else { SIZE - 1 }) % SIZE;
        let (key, name) = match request {
            ..COLLECTIVES => (RequestKey::Collective(request as u64 + 1), "MPI_Bcast_init"),
            _ => {
                let (sends, offset) = (request == SEND, peer as i32 - own as i32);
                let key = RequestKey::Partitioned {
                    sends,
                    offset,
                    tag: 0,
                    number: 1,
                };
                (
                    key,
                    if sends {
                        "MPI_Psend_init"
                    } else {
                        "MPI_Precv_init"
                    },
                )
            }
        };
        let is_unready = request == SEND && !process.is_ready;
        let made = PersistentRequest {
            call: call(name),
            site: None,
            starts: process.starts[request],
            bytes: 4096,
            partitions: 1,
            unready: is_unready.into(),
            first_unready: is_unready.then_some(0),
        };
        world.persistent.insert(key, made);
        if matches!(step, Some(&Step::Wait(bits)) if awaited(process, bits).any(|it| it == request))
        {
            operations.push(record.operations.len() as u32);
        }
        record
            .operations
            .extend(process.active[request].then_some(Operation {
                kind: OperationKind::Persistent(key),
                object: WORLD,
                peer: Peer::Rank(rank(peer)),
                tag: Tag::Value(0),
                bytes: 4096,
                site: None,
            }));
    }
    match (step, &mut state.threads[0].wait) {
        (Some(Step::Wait(_)), Wait::Mpi(active)) => {
            (active.call, active.operations) = (call("MPI_Waitall"), operations)
        }
        (Some(_), wait) => *wait = Wait::Nothing,
        (None, _) => {}
    }
    state
}

#[test]
fn persistent_requests_prove_deadlocks_and_no_false_one() {
    let step = prop_oneof![
        8 => (0..4usize).prop_map(Step::Start),
        3 => Just(Step::Ready),
        3 => (1..16u8).prop_map(Step::Wait),
        1 => Just(Step::Compute),
    ];
    let jobs = (vec(vec(step, 1..14), SIZE), any::<bool>());
    let (mut runner, mut dead, mut alive) = (TestRunner::deterministic(), 0, 0);
    for _ in 0..PROGRAMS / 5 {
        let (programs, is_eager) = jobs.new_tree(&mut runner).unwrap().current();
        let mut now = [Process::default(); SIZE];
        run(&programs, &mut now, is_eager, false);
        let mut end = now;
        run(&programs, &mut end, is_eager, true);

        let mut host = SnapshotBuilder::default();
        host.part.size = SIZE as u32;
        for (own, process) in now.iter().enumerate() {
            let state = rank_state(process, own, programs[own].get(process.at));
            host.add_state(rank(own), state, [(WORLD, world(SIZE))].into());
        }
        let snapshot = host.fold();
        let report = Report::new(&snapshot, Detail::Program);
        let goes_on = |own: usize| end[own].at > now[own].at;
        assert!(
            !report.deadlocked().iter().any(|it| goes_on(it.index())),
            "{programs:?}"
        );
        // A call that also waits for something complete may only be slow for that.
        let has_complete_part = |own: usize| {
            matches!(programs[own].get(now[own].at), Some(&Step::Wait(bits))
                if awaited(&now[own], bits).any(|it| is_complete(&now, own, it, is_eager)))
        };
        if (0..SIZE).any(goes_on) {
            alive += 1;
        } else if (0..SIZE).any(|own| now[own].at < programs[own].len())
            && !(0..SIZE).any(has_complete_part)
        {
            dead += 1;
            assert!(report.is_wholly_deadlocked(), "{programs:?}");
        }
    }
    assert!(dead > 500 && alive > 500, "{alive} alive, {dead} dead");
}

//! Each row of docs/proof.md: a job that the rule proves deadlocked, and the same job with one of
//! the rule's conditions taken away.

use std::time::Duration;

use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

const WORLD: CommunicatorId = CommunicatorId(1);
const TAG: i32 = 5;
const MAIN: Pid = Pid(1);
const OTHER: Pid = Pid(2);

type TwoRanks = [RankState; 2];
type Change = fn(&mut TwoRanks);

fn operation(kind: OperationKind, peer: u32, bytes: u64) -> Operation {
    Operation {
        kind,
        object: WORLD,
        peer: Peer::Rank(Rank(peer)),
        tag: Tag::Value(TAG),
        bytes,
        site: None,
    }
}

fn in_call(name: &str, operations: Vec<Operation>) -> RankState {
    let duration = Duration::from_secs(2);
    let call = ActiveCall {
        call: MpiCall::from_symbol(name).unwrap(),
        any: false,
        polls: false,
        operations: Vec::from_iter(0..operations.len() as u32),
        has_ready: false,
        has_unknown: false,
    };
    let record = Record {
        world_size: 2,
        complete: true,
        quiet: Some(Standstill {
            duration,
            processor_time: duration,
            did_io: false,
        }),
        objects: [(WORLD, ObjectState::default())].into(),
        operations,
        ..Record::default()
    };
    RankState {
        threads: vec![thread(MAIN, Wait::Mpi(call))],
        record: Some(record),
        doubts: Default::default(),
    }
}

fn thread(tid: Pid, wait: Wait) -> ThreadWait {
    let is_main = tid == MAIN;
    ThreadWait { tid, is_main, wait }
}

fn record(state: &mut RankState) -> &mut Record {
    state.record.as_mut().unwrap()
}

fn quiet(state: &mut RankState) -> &mut Standstill {
    record(state).quiet.as_mut().unwrap()
}

fn world(state: &mut RankState) -> &mut ObjectState {
    record(state).objects.get_mut(&WORLD).unwrap()
}

fn call(state: &mut RankState) -> &mut ActiveCall {
    match &mut state.threads[0].wait {
        Wait::Mpi(call) => call,
        other => panic!("{other:?}"),
    }
}

fn doubt(state: &mut RankState, doubt: Doubt) {
    state.doubts.insert(doubt);
}

fn receive(from: u32) -> Operation {
    let kind = OperationKind::Receive {
        deferrable: false,
        order: 1,
    };
    operation(kind, from, 0)
}

fn receiving(from: u32) -> RankState {
    in_call("MPI_Recv", vec![receive(from)])
}

fn count_sent(state: &mut RankState, to: u32, tag: i32) {
    let tally = MessageCounts {
        count: 1,
        tags: tag as u64,
        squares: (tag * tag) as u64,
    };
    let channel = record(state).channels.entry((WORLD, Peer::Rank(Rank(to))));
    (channel.or_default().sent).insert(tag as u32 % TAG_BUCKETS, tally);
}

fn sending(to: u32, synchronous: bool) -> RankState {
    let kind = OperationKind::Send {
        synchronous,
        number: 1,
    };
    let mut state = in_call("MPI_Send", vec![operation(kind, to, 2048)]);
    count_sent(&mut state, to, TAG);
    state
}

fn in_collective(name: &str) -> RankState {
    let kind = OperationKind::Collective { number: 1 };
    let mut state = in_call(name, vec![operation(kind, 0, 8)]);
    world(&mut state).collectives = 1;
    world(&mut state).history.push(Collective {
        call: MpiCall::from_symbol(name).unwrap(),
        root: None,
        site: None,
    });
    state
}

fn lock(exclusive: bool, granted: bool) -> Operation {
    operation(OperationKind::Lock { exclusive, granted }, 0, 0)
}

fn snapshot(job: &TwoRanks) -> Snapshot {
    let group = RankSet::from(0..2);
    let world = Communicator {
        name: String::new(),
        size: 2,
        group,
        remote_group: None,
    };
    let mut all = SnapshotBuilder::default();
    all.part.size = 2;
    for (state, rank) in job.iter().zip([Rank(0), Rank(1)]) {
        all.part.hosts.insert(format!("n{rank}"), rank.into());
        all.add_state(rank, state.clone(), [(WORLD, world.clone())].into());
    }
    all.fold()
}

fn is_proven(snapshot: &Snapshot) -> bool {
    !Report::new(snapshot, Detail::Program)
        .deadlocked()
        .is_empty()
}

/// The job is proven deadlocked, also after each of `harmless`, and after none of `refuting`.
#[track_caller]
fn check(job: TwoRanks, harmless: &[Change], refuting: &[Change]) {
    assert!(is_proven(&snapshot(&job)));
    for (changes, expected) in [(harmless, true), (refuting, false)] {
        for (index, change) in changes.iter().enumerate() {
            let mut changed = job.clone();
            change(&mut changed);
            assert_eq!(is_proven(&snapshot(&changed)), expected, "change {index}");
        }
    }
}

fn receive_cycle() -> TwoRanks {
    [receiving(1), receiving(0)]
}

/// Each leaves rank 1 unsettled.
const UNSETTLING: [Change; 4] = [
    |job| quiet(&mut job[1]).processor_time = MIN_CPU_TIME / 2,
    |job| doubt(&mut job[1], Doubt::DataInFlight),
    |job| doubt(&mut job[1], Doubt::UnseenNetwork),
    |job| doubt(&mut job[1], Doubt::LargeTransfer),
];

#[test]
fn only_a_whole_record_that_stood_still_is_evidence() {
    let refuting: [Change; 6] = [
        |job| job[1].record = None,
        |job| record(&mut job[1]).complete = false,
        |job| record(&mut job[1]).quiet = None,
        |job| quiet(&mut job[1]).duration = SETTLE_TIME / 2,
        |job| record(&mut job[1]).world_size = 1,
        |job| world(&mut job[1]).uncounted = true,
    ];
    check(receive_cycle(), &[], &refuting);
}

#[test]
fn a_receive_is_blocked_if_no_outstanding_message_may_fit() {
    let refuting: [Change; 4] = [
        |job| count_sent(&mut job[1], 0, TAG),
        |job| {
            count_sent(&mut job[1], 0, TAG + 1);
            record(&mut job[0]).operations[0].tag = Tag::Any;
        },
        |job| record(&mut job[0]).operations[0].peer = Peer::Unknown,
        |job| call(&mut job[0]).polls = true,
    ];
    let harmless: [Change; 3] = [
        |job| count_sent(&mut job[1], 0, TAG + 1),
        |job| record(&mut job[0]).operations[0].peer = Peer::Any,
        |job| record(&mut job[0]).operations[0].kind = OperationKind::Probe,
    ];
    check(receive_cycle(), &harmless, &refuting);
    check(receive_cycle(), &UNSETTLING, &[]);
}

fn post_receive(job: &mut TwoRanks) {
    record(&mut job[1]).operations.push(receive(0));
}

#[test]
fn a_synchronous_send_is_blocked_if_no_posted_receive_may_take_it() {
    check(
        [sending(1, true), sending(0, true)],
        &UNSETTLING,
        &[post_receive],
    );
}

#[test]
fn a_standard_send_must_also_be_long_and_have_settled() {
    let job = [sending(1, false), sending(0, false)];
    let short: Change = |job| record(&mut job[0]).operations[0].bytes = 1023;
    check(job.clone(), &[], &[post_receive, short]);
    check(job, &[], &UNSETTLING);
}

#[test]
fn a_network_that_cannot_be_seen_does_not_matter_on_one_host() {
    let mut job = [sending(1, false), sending(0, false)];
    doubt(&mut job[0], Doubt::UnseenNetwork);
    let mut snapshot = snapshot(&job);
    snapshot.hosts = [("n0".to_owned(), RankSet::from(0..2))].into();
    assert!(is_proven(&snapshot));
}

#[test]
fn a_collective_is_blocked_if_a_member_lacks_it_and_its_data_has_had_time() {
    let job = [in_collective("MPI_Allreduce"), receiving(0)];
    let refuting: [Change; 3] = [
        |job| job[1] = in_collective("MPI_Allreduce"),
        |job| record(&mut job[0]).operations[0].bytes = 300_000_000,
        |job| call(&mut job[0]).has_unknown = true,
    ];
    check(
        job.clone(),
        &[|job| job[1] = in_collective("MPI_Barrier")],
        &refuting,
    );
    check(job, &[], &UNSETTLING);
    let on_file = [in_collective("MPI_File_write_all"), receiving(0)];
    let refuting: [Change; 2] = [
        |job| quiet(&mut job[0]).did_io = true,
        |job| job[1] = in_collective("MPI_File_write_at_all"),
    ];
    check(
        on_file,
        &[|job| job[1] = in_collective("MPI_File_read_all")],
        &refuting,
    );
}

#[test]
fn a_collective_that_all_have_begun_is_not_blocked_although_their_numbers_differ() {
    let mut job = [in_collective("MPI_Ialltoall"), receiving(0)];
    world(&mut job[1]).collectives = 2;
    for name in ["MPI_Neighbor_alltoall", "MPI_Ialltoall"] {
        let history = world(&mut in_collective(name)).history.clone();
        world(&mut job[1]).history.extend(history);
    }
    let pending: Change = |job| {
        let kind = OperationKind::Collective { number: 2 };
        record(&mut job[1]).operations.push(operation(kind, 0, 8));
    };
    check(job, &[], &[pending]);
}

#[test]
fn a_flush_is_blocked_by_a_lock_that_is_granted_and_a_lock_call_by_any() {
    let mut job = [
        in_call("MPI_Win_unlock", vec![lock(false, false)]),
        receiving(0),
    ];
    record(&mut job[1]).operations.push(lock(true, true));
    let much_data: Change = |job| record(&mut job[0]).operations[0].bytes = 1 << 20;
    let only_asked: Change = |job| record(&mut job[1]).operations[1] = lock(true, false);
    let refuting: [Change; 2] = [
        |job| record(&mut job[1]).operations[1] = lock(false, true),
        |job| record(&mut job[1]).operations[1].peer = Peer::Rank(Rank(1)),
    ];
    check(job.clone(), &[much_data], &refuting);
    check(job.clone(), &[], &UNSETTLING);
    let on_all: Change = |job| record(&mut job[0]).operations[0].peer = Peer::Any;
    check(job.clone(), &[], &[only_asked, on_all]);
    call(&mut job[0]).call = MpiCall::from_symbol("MPI_Win_lock").unwrap();
    check(job, &[only_asked, on_all], &[]);
}

#[test]
fn a_wait_for_any_request_needs_all_of_them_blocked() {
    let mut job = receive_cycle();
    let loose_ends: [Change; 2] = [
        |job| call(&mut job[0]).has_ready = true,
        |job| call(&mut job[0]).has_unknown = true,
    ];
    check(job.clone(), &loose_ends[..1], &loose_ends[1..]);
    call(&mut job[0]).any = true;
    check(job, &[], &loose_ends);
}

fn add_thread(job: &mut TwoRanks) {
    job[1].threads.push(thread(OTHER, Wait::Nothing));
}

#[test]
fn another_thread_frees_its_rank_if_it_may_call_mpi() {
    let mut job = receive_cycle();
    check(job.clone(), &[add_thread], &[]);
    record(&mut job[1]).thread_multiple = true;
    let joining: Change = |job| job[1].threads.push(thread(OTHER, Wait::Join(MAIN)));
    let at_barrier: Change = |job| job[1].threads.push(thread(OTHER, Wait::Team));
    check(job, &[joining, at_barrier], &[add_thread]);
}

#[test]
fn a_mutex_a_join_and_the_gil_wait_for_one_thread() {
    let mutex = |owner| Wait::Mutex { address: 8, owner };
    for wait in [mutex, Wait::Join, Wait::Gil] as [fn(Pid) -> Wait; 3] {
        let mut job = receive_cycle();
        job[1].threads = vec![thread(MAIN, wait(OTHER)), thread(OTHER, mutex(MAIN))];
        let refuting: [Change; 2] = [
            |job| job[1].threads[1].wait = Wait::Nothing,
            |job| job[1].threads.push(thread(Pid(3), Wait::Nothing)),
        ];
        check(job, &[], &refuting);
    }
}

#[test]
fn finalize_ends_a_ranks_help_once_its_callbacks_have_returned() {
    let job = [receiving(1), in_call("MPI_Finalize", Vec::new())];
    check(
        job,
        &[add_thread],
        &[|job| call(&mut job[1]).has_unknown = true],
    );
}

#[test]
fn a_timer_or_a_handler_with_a_sender_frees_its_rank() {
    let handler: Change = |job| doubt(&mut job[1], Doubt::SignalHandler);
    let child: Change = |job| doubt(&mut job[1], Doubt::ChildProcess);
    let mut job = receive_cycle();
    check(
        job.clone(),
        &[handler, child],
        &[|job| doubt(&mut job[1], Doubt::Timer)],
    );
    handler(&mut job);
    check(job, &[], &[child, add_thread]);
}

#[test]
fn nothing_is_proven_while_a_host_is_silent() {
    let mut snapshot = snapshot(&receive_cycle());
    snapshot.size = 3;
    assert!(
        is_proven(&snapshot) && !Report::new(&snapshot, Detail::Program).is_wholly_deadlocked()
    );
    snapshot.add_gap(
        Gap::new(GapKind::Silent, gap::HostReason::NoProcessFound),
        &Rank(2).into(),
    );
    assert!(!is_proven(&snapshot));
}

//! The arguments of blocked calls, in generated programs without symbols or debug information.

mod generator;
mod trial;

use std::fmt::Display;
use std::fs::File;

use whyhang_model::{
    Arguments, CommunicatorArgument, OperationKind, Peer, Rank, RankArgument, Snapshot, Tag,
    Transfer,
};

use self::generator::{COMMUNICATORS, Call, Language, SIZE, SUBJECT};
use self::trial::{Run, Score};
use crate::support::{ArmMachine, Job, Mpi, Sandbox, cores, eventually, python};

const C_BUILDS: [&str; 9] = [
    "gcc -O2",
    "clang++ -O2 -fno-plt",
    "gcc -O0",
    "gcc -O1 -no-pie -fno-pie",
    "g++ -O3 -fno-plt -fstack-protector-strong",
    "gcc -Os -maccumulate-outgoing-args -fcf-protection",
    "clang -O0",
    "clang -O1 -fno-omit-frame-pointer",
    "clang -O3 -no-pie -fno-pie",
];
const FORTRAN_BUILDS: [&str; 4] = [
    "gfortran -O2 -DBINDING=8",
    "gfortran -O0 -DBINDING=77",
    "gfortran -O3 -DBINDING=90 -fno-plt",
    "gfortran -O1 -DBINDING=8 -no-pie -fno-pie",
];

const AARCH64_C_BUILDS: [&str; 10] = [
    "gcc -O2",
    "clang++ -O2",
    "gcc -O0",
    "gcc -O1 -no-pie -fno-pie -fomit-frame-pointer",
    "g++ -O3 -fno-plt -fstack-protector-strong -mcpu=a64fx",
    // With so few registers, it parks integers in vectors.
    "gcc -O2 -mbranch-protection=standard -ffixed-x21 -ffixed-x22 -ffixed-x23 -ffixed-x24 \
     -ffixed-x25 -ffixed-x26 -ffixed-x27 -ffixed-x28 -mtune=cortex-a53",
    "gcc -Os",
    "clang -O0",
    "clang -O3 -fomit-frame-pointer -mcpu=a64fx",
    "clang -Oz -fasynchronous-unwind-tables",
];

/// The second score is for the program's side alone.
fn trial(mpi: Mpi, rounds: usize, c_builds: &[&str], fortran_builds: &[&str]) -> [Score; 2] {
    trial_on(&NATIVE, mpi, rounds, c_builds, fortran_builds)
}

/// How programs are built and started.
struct Processor {
    prepare: fn(&Sandbox, Mpi, Language, &[Call]),
    build: fn(&Sandbox, Mpi, &str),
    command: fn() -> String,
}

const NATIVE: Processor = Processor {
    prepare: generator::prepare,
    build: generator::build,
    command: || "./app".into(),
};

/// With the libraries of the emulated machine. The analysis runs on the host, as it does for a core.
/// The emulator cannot copy between processes, and the host would not take signatures off addresses.
const AARCH64: Processor = Processor {
    prepare: generator::prepare_emulated,
    build: generator::build_emulated,
    command: || {
        format!(
            "env UCX_TLS=self,posix OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1 \
             OMPI_MCA_btl_vader_single_copy_mechanism=none qemu-aarch64 -cpu a64fx -L {} ./app",
            ArmMachine::root().display()
        )
    },
};

fn trial_on(
    processor: &Processor,
    mpi: Mpi,
    rounds: usize,
    c_builds: &[&str],
    fortran_builds: &[&str],
) -> [Score; 2] {
    let job = mpi.job(SIZE as usize, &(processor.command)());
    let mut totals = [Score::default(); 2];
    for (language, builds) in [(Language::C, c_builds), (Language::Fortran, fortran_builds)] {
        if builds.is_empty() {
            continue;
        }
        let (sandbox, calls) = (Sandbox::new(), generator::calls(language, rounds));
        (processor.prepare)(&sandbox, mpi, language, &calls);
        for build in builds {
            (processor.build)(&sandbox, mpi, build);
            let scores = trial::score(&sandbox, &job, &calls, build);
            println!("{mpi:?}, {build}: {}; alone {}", scores[0], scores[1]);
            (totals.iter_mut().zip(scores)).for_each(|(total, score)| *total += score);
        }
    }
    println!("{mpi:?}: {}; alone {}", totals[0], totals[1]);
    totals
}

#[test]
fn nine_arguments_in_ten_are_recovered_and_none_is_wrong() {
    let [open_mpi, _] = trial(Mpi::OpenMpi4, 1, &C_BUILDS[..1], &FORTRAN_BUILDS[..1]);
    let [mpich, _] = trial(Mpi::Mpich, 1, &C_BUILDS[1..3], &FORTRAN_BUILDS[1..2]);
    assert!(open_mpi.share() >= 0.9 && mpich.share() >= 0.9);
}

fn whole_trial(mpi: Mpi, fortran_builds: &[&str], least_share: f64) {
    let [score, _] = trial(mpi, 2, &C_BUILDS, fortran_builds);
    assert!(score.share() >= least_share, "{score}");
}

#[test]
#[ignore = "soak"]
fn the_whole_trial_on_open_mpi() {
    whole_trial(Mpi::OpenMpi4, &FORTRAN_BUILDS, 0.9);
}

#[test]
#[ignore = "soak"]
fn the_whole_trial_on_mpich() {
    whole_trial(Mpi::Mpich, &FORTRAN_BUILDS, 0.9);
}

fn whole_aarch64_trial(mpi: Mpi) {
    let [score, _] = trial_on(&AARCH64, mpi, 2, &AARCH64_C_BUILDS, &FORTRAN_BUILDS);
    assert!(score.share() >= 0.9, "{score}");
}

#[test]
#[ignore = "soak"]
fn the_whole_aarch64_trial_on_open_mpi() {
    whole_aarch64_trial(Mpi::OpenMpi4);
}

#[test]
#[ignore = "soak"]
fn the_whole_aarch64_trial_on_mpich() {
    whole_aarch64_trial(Mpi::Mpich);
}

#[test]
#[ignore = "soak"]
fn a_short_trial_on_the_other_open_libraries() {
    for mpi in [
        Mpi::OpenMpi5,
        Mpi::MpichCh3,
        Mpi::Mpich5,
        Mpi::MpichWheel,
        Mpi::Mvapich,
    ] {
        let [score, _] = trial(mpi, 2, &C_BUILDS[..1], &[]);
        assert!(score.share() >= 0.9, "{mpi:?}: {score}");
    }
}

/// Intel's modules are for other versions of gfortran.
#[test]
#[ignore = "soak"]
fn the_whole_trial_on_a_closed_library() {
    whole_trial(Mpi::Intel, &FORTRAN_BUILDS[1..2], 0.8);
}

fn snapshot(sandbox: &Sandbox, process: impl Display) -> Snapshot {
    sandbox.must(&format!(
        "whyhang attach --samples 1 --save saved {process}"
    ));
    whyhang_model::file::decode(File::open(sandbox.path("saved")).unwrap()).unwrap()
}

fn peer(call: &Call, rank: u32, is_wild: bool) -> Peer {
    match is_wild {
        true => Peer::Any,
        false => Peer::Rank(Rank(call.world_rank(rank))),
    }
}

/// What the trial takes for right is what the recorder sees of the same calls.
#[test]
#[ignore = "soak"]
fn the_recorder_agrees_with_the_trial() {
    let mpi = Mpi::OpenMpi4;
    for (language, build) in [
        (Language::C, C_BUILDS[0]),
        (Language::Fortran, FORTRAN_BUILDS[0]),
    ] {
        let (sandbox, calls) = (Sandbox::new(), generator::calls(language, 2));
        generator::prepare(&sandbox, mpi, language, &calls);
        generator::build(&sandbox, mpi, build);
        let job = mpi.job(SIZE as usize, "./app");
        let run = Run::start(&sandbox, &format!("whyhang run --timeout 600 -- {job}"));
        run.each(&calls, |run, call| {
            eventually(|| {
                recorded(&snapshot(&sandbox, run.subject), call).ok_or(format!("{call:?}"))
            });
        });
    }
}

/// None until the record shows a call, which must be `call`.
fn recorded(snapshot: &Snapshot, call: &Call) -> Option<()> {
    let own = Rank(SUBJECT);
    let (state, _) = snapshot.states.iter().find(|it| it.1.contains(own))?;
    let (active, record) = (state.calls().next()?, state.record.as_ref()?);
    assert_eq!(active.call.name()[4..], *call.name);
    let bytes = call.count * call.element_size;
    for operation in record.awaited_by(active) {
        let name = &snapshot.objects[&operation.object].name;
        assert_eq!(name, COMMUNICATORS[call.communicator], "{call:?}");
        let (source, tag) = (
            peer(call, call.source, call.is_wild),
            call.tag + i32::from(call.sends()),
        );
        let expected = match operation.kind {
            OperationKind::Send { .. } => {
                (peer(call, call.peer, false), Tag::Value(call.tag), bytes)
            }
            // The recorder notes no size for these.
            OperationKind::Receive { .. } | OperationKind::Probe => (source, Tag::Value(tag), 0),
            kind => {
                let collective = record.collective(operation.object, kind.collective_number()?)?;
                let root = call.has_root().then(|| Rank(call.world_rank(call.peer)));
                assert_eq!(collective.root, root, "{call:?}");
                continue;
            }
        };
        assert_eq!(
            (operation.peer.of(own), operation.tag, operation.bytes),
            expected,
            "{call:?}"
        );
    }
    record.awaited_by(active).next().map(drop)
}

fn arguments_of(snapshot: &Snapshot, rank: u32) -> Option<Arguments> {
    let (calls, _) = snapshot
        .arguments
        .iter()
        .find(|it| it.1.contains(Rank(rank)))?;
    Some(calls.first()?.map_peers(|peer| peer.of(Rank(rank))))
}

/// Of the first `count` ranks, once all of those are in their calls.
fn blocked(sandbox: &Sandbox, job: &Job, count: u32) -> Vec<Arguments> {
    eventually(|| {
        let snapshot = snapshot(sandbox, job.process());
        let all = (0..count).map(|rank| arguments_of(&snapshot, rank));
        (all.collect::<Option<_>>()).ok_or(format!("{:?}", snapshot.arguments))
    })
}

fn transfer(peer: Peer, tag: Tag, count: u64, size: u64) -> Option<Transfer> {
    Some(Transfer {
        peer: RankArgument::World(peer),
        tag: Some(tag),
        count: Some(count),
        bytes: Some(count * size),
    })
}

#[test]
fn tools_large_counts_and_special_ranks_are_read_alike_from_a_job_and_its_cores() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, "tests/programs/arguments/special.c", "-s");
    let job = sandbox.launch(mpi, 3, &format!("{} ./app", cores::SMALL));
    let live = blocked(&sandbox, &job, 3);
    assert_eq!(
        live[0].send,
        transfer(Peer::Rank(Rank(2)), Tag::Value(107), 3, 2)
    );
    assert_eq!(live[1].send.unwrap().peer, RankArgument::Null);
    assert_eq!(live[1].receive, transfer(Peer::Any, Tag::Any, 1 << 32, 2));
    let own = RankArgument::World(Peer::Rank(Rank(2)));
    assert_eq!(
        (live[2].communicator, live[2].receive.unwrap().peer),
        (CommunicatorArgument::Own, own)
    );

    cores::gcore(&sandbox, &job, "cores");
    let [live, dumped] = [format!("attach {}", job.process()), "report cores".into()].map(|it| {
        let json = sandbox.must(&format!("whyhang {it} --format json"));
        let report: serde_json::Value = serde_json::from_str(&json).unwrap();
        let all = report["arguments"].as_array().unwrap().iter();
        Vec::from_iter(all.map(|call| (call["send"].clone(), call["receive"].clone())))
    });
    assert_eq!((dumped.len(), &dumped), (3, &live));
}

#[test]
fn mpi4py_is_a_caller_like_any_other() {
    let sandbox = Sandbox::new();
    let script = sandbox.fetch("tests/programs/arguments/exchange.py");
    let job = sandbox.launch(Mpi::OpenMpi4, 2, &format!("{} {script}", python::DEBIAN));
    let expected = transfer(Peer::Rank(Rank(0)), Tag::Value(41), 12, 1);
    assert_eq!(blocked(&sandbox, &job, 2)[1].receive, expected);
}

#[test]
fn a_snapshot_has_world_ranks_and_the_communicators_of_the_queues() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    let mut calls = generator::calls(Language::C, 1);
    calls.truncate(5);
    generator::prepare(&sandbox, mpi, Language::C, &calls);
    generator::build(&sandbox, mpi, "gcc -O0");
    assert!(calls.iter().any(|call| call.world_rank(0) != 0));
    let run = Run::start(&sandbox, &mpi.job(SIZE as usize, "./app"));
    run.each(&calls, |run, call| {
        let (found, snapshot) = eventually(|| {
            let snapshot = snapshot(&sandbox, run.subject);
            Ok((arguments_of(&snapshot, SUBJECT).ok_or("no call")?, snapshot))
        });
        let CommunicatorArgument::Id(id) = found.communicator else {
            panic!("{found:?}");
        };
        assert_eq!(
            snapshot.communicators[&id].name,
            COMMUNICATORS[call.communicator]
        );
        let world = |rank, is_wild| RankArgument::World(peer(call, rank, is_wild));
        let bytes = Some(call.count * call.element_size);
        let [send, receive] =
            [found.send, found.receive].map(|it| it.map(|it| (it.peer, it.bytes)));
        assert_eq!(send, call.sends().then(|| (world(call.peer, false), bytes)));
        assert_eq!(
            receive,
            call.receives()
                .then(|| (world(call.source, call.is_wild), bytes))
        );
        assert_eq!(found.root, call.has_root().then(|| world(call.peer, false)));
    });
}

/// The variable from which each rank has loaded its tag has changed while it is blocked.
#[test]
fn a_variable_that_another_thread_or_the_call_has_changed_is_not_believed() {
    for (mpi, flags) in [
        (Mpi::OpenMpi4, "-DTHREAD"),
        (Mpi::OpenMpi4, "-fopenmp"),
        (Mpi::Mpich, ""),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "tests/programs/arguments/changed.c", flags);
        let mut job = sandbox.start(&mpi.job(2, "./app"));
        job.await_line("changed");
        let send = blocked(&sandbox, &job, 1)[0].send.unwrap();
        assert_eq!(send.peer, RankArgument::World(Peer::Rank(Rank(1))));
        assert!(
            matches!(send.tag, None | Some(Tag::Value(7))),
            "{flags}: {send:?}"
        );
    }
}

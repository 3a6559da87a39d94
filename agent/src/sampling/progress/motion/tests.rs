use nix::libc;
use whyhang_debuginfo::unwind::StackEnd;
use whyhang_model::{CodeAddress, Frame, Location, Module, ModuleId, ModuleRole, Wait};

use super::*;
use whyhang_python::VariableDigest;

const MAIN: Pid = Pid(1);
const HELPER: Pid = Pid(2);
const PROGRAM: ModuleId = ModuleId(1);
const MPI: ModuleId = ModuleId(2);
/// The offset of each in the MPI library is its index.
const MPI_FUNCTIONS: [&str; 4] = ["PMPI_Recv", "PMPI_Test", "PMPI_Wtime", "opal_progress"];
const RECV: u64 = 0;
const TEST: u64 = 1;
const WTIME: u64 = 2;
const INTERNAL: u64 = 3;

fn symbols() -> Symbols {
    let mut symbols = Symbols::default();
    let library = Module {
        path: "libmpi.so".into(),
        build_id: Vec::new(),
        role: ModuleRole::Mpi,
    };
    symbols.modules.insert(MPI, library);
    for (offset, name) in (0..).zip(MPI_FUNCTIONS) {
        let mut location = Location::default();
        location.outer.function = Some(name.into());
        let module = MPI;
        (symbols.locations).insert(CodeAddress { module, offset }, location);
    }
    symbols
}

/// A running thread at an address of the program, with these variables, and MPI's frames below.
fn at(offset: u64, variables: u32, in_mpi: &[u64]) -> ThreadSample {
    let places = [(PROGRAM, offset)].into_iter();
    let places = places.chain(in_mpi.iter().map(|&offset| (MPI, offset)));
    let frames = Vec::from_iter(places.map(|(module, offset)| Frame {
        address: CodeAddress { module, offset },
        trust: Trust::TailCall,
    }));
    let digest = VariableDigest {
        shared: Some(variables),
        ..VariableDigest::default()
    };
    ThreadSample {
        digests: vec![digest.into(); frames.len()],
        frames,
        globals: None,
        outside_work: None,
        naps_between_polls: false,
        system_call: None,
        runtime_thread: None,
        pool_sleep: None,
        handles_signal_in_mpi: false,
        wait: Wait::Nothing,
        state: ThreadState::Running,
        defect: None,
        python: None,
    }
}

fn thrice(sample: impl Fn(u32) -> ThreadSample) -> Vec<ThreadSample> {
    (0..3).map(sample).collect()
}

/// The first thread is the main one.
fn motions<const N: usize>(
    threads: [Vec<ThreadSample>; N],
    evidence: ProgressEvidence,
) -> Vec<Motion> {
    let history = [MAIN, HELPER].into_iter().zip(threads).collect();
    let threads = summarise(&history, MAIN, evidence, &symbols());
    threads
        .into_iter()
        .map(|(thread, _)| thread.motion)
        .collect()
}

fn alone(samples: Vec<ThreadSample>) -> Motion {
    motions([samples], ProgressEvidence::default())[0]
}

#[test]
fn outside_mpi_a_thread_is_busy_if_its_place_or_variables_change() {
    assert_eq!(alone(vec![at(10, 0, &[])]), Motion::Unknown);
    assert_eq!(alone(thrice(|_| at(10, 0, &[]))), Motion::Still);
    assert_eq!(alone(thrice(|n| at(10, n, &[]))), Motion::Busy);
    assert_eq!(alone(thrice(|n| at(n.into(), 0, &[]))), Motion::Busy);
    assert_eq!(alone(thrice(|n| at(10, n, &[WTIME]))), Motion::Busy);
}

#[test]
fn a_call_is_the_same_one_unless_the_programs_frames_change() {
    let spinning = thrice(|n| at(10, 0, &[RECV, INTERNAL, INTERNAL][..=n as usize]));
    assert_eq!(alone(spinning), Motion::Waiting);
    assert_eq!(alone(thrice(|n| at(10, n, &[RECV]))), Motion::Progressing);
    let arrives = vec![at(9, 0, &[]), at(10, 1, &[RECV]), at(10, 1, &[RECV])];
    assert_eq!(alone(arrives), Motion::Waiting);
    let leaves = vec![at(10, 0, &[RECV]), at(10, 0, &[RECV]), at(11, 0, &[])];
    assert_eq!(alone(leaves), Motion::Progressing);
}

#[test]
fn a_polling_loop_gets_nowhere_and_is_shown_in_its_call() {
    let samples = vec![at(10, 0, &[TEST]), at(10, 1, &[TEST]), at(11, 2, &[])];
    let in_call = samples[1].frames.clone();
    let threads = summarise(
        &[(MAIN, samples)].into(),
        MAIN,
        Default::default(),
        &symbols(),
    );
    let (thread, _) = &threads[0];
    assert_eq!((thread.motion, &thread.frames), (Motion::Polling, &in_call));
}

#[test]
fn a_counter_shows_progress_but_mpis_data_does_so_only_outside_calls() {
    let (waits, spins) = (
        || thrice(|_| at(10, 0, &[RECV])),
        || thrice(|_| at(10, 0, &[])),
    );
    let evidence = |moved, called| ProgressEvidence {
        moved,
        called,
        has_timer: false,
    };
    assert_eq!(
        motions([waits()], evidence(true, false)),
        [Motion::Progressing]
    );
    assert_eq!(motions([waits()], evidence(false, true)), [Motion::Waiting]);
    assert_eq!(
        motions([spins()], evidence(false, true)),
        [Motion::Progressing]
    );
}

#[test]
fn memory_that_a_timer_or_another_thread_may_write_shows_no_progress() {
    let waits = || thrice(|n| at(10, n, &[RECV]));
    let timer = ProgressEvidence {
        has_timer: true,
        ..Default::default()
    };
    assert_eq!(motions([waits()], timer), [Motion::Waiting]);
    let both = motions([waits(), thrice(|n| at(20, n, &[]))], Default::default());
    assert_eq!(both, [Motion::Waiting, Motion::Busy]);
}

#[test]
fn a_heartbeat_is_still_even_while_it_waits_for_a_processor() {
    for state in [ThreadState::Sleeping, ThreadState::Running] {
        let in_call = |offset, call| {
            thrice(|beats| ThreadSample {
                state: state.clone(),
                system_call: Some(call),
                ..at(offset, beats, &[])
            })
        };
        let main = in_call(10, libc::SYS_rt_sigsuspend);
        let heartbeat = in_call(20, libc::SYS_clock_nanosleep);
        assert_eq!(
            motions([main, heartbeat], Default::default()),
            [Motion::Still; 2]
        );
    }
    let writer = thrice(|n| ThreadSample {
        system_call: Some(libc::SYS_write),
        ..at(20, n, &[])
    });
    let threads = [thrice(|_| at(10, 0, &[RECV])), writer];
    assert_eq!(motions(threads, Default::default())[1], Motion::Busy);
}

#[test]
fn a_stack_that_was_cut_short_once_has_not_moved() {
    let mut samples = thrice(|_| at(10, 0, &[RECV]));
    samples[1] = ThreadSample {
        defect: Some(StackDefect::CutShort(StackEnd::NoRules)),
        ..at(99, 0, &[])
    };
    assert_eq!(alone(samples), Motion::Waiting);
}

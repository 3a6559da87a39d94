//! The traces that ranks write, and the matches that they force.

mod transcript;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;

use whyhang_trace::{Event, Frame, Receive, Send, Trace, TraceState};

use self::transcript::transcript;
use crate::support::*;

const ONE_OF_EACH_ABI: [Mpi; 3] = [Mpi::OpenMpi4, Mpi::Mpich, Mpi::Mpich5Abi];
const OTHERS: [Mpi; 5] = [
    Mpi::OpenMpi5,
    Mpi::Mpich5,
    Mpi::Mvapich,
    Mpi::Intel,
    Mpi::IntelAbi,
];
/// As in `mishaps.c`.
pub const ROUNDS: usize = 200_000;

/// The command that runs `program`, which may begin with variables, and leaves its traces.
pub fn traced(mpi: Mpi, size: usize, program: &str) -> String {
    let job = mpi.job(size, &format!("env WHYHANG_TRACE=$PWD/traces {program}"));
    format!("whyhang run --timeout 60 -- {job}")
}

/// Rank 0's, which is removed with the others.
pub fn take_trace(sandbox: &Sandbox) -> Vec<u8> {
    sandbox.must("mv traces/0.*.trace first && rm -f traces/*");
    fs::read(sandbox.path("first")).unwrap()
}

fn built(mpi: Mpi, name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, &format!("tests/programs/traced/{name}"), "-w");
    sandbox.must("mkdir traces");
    sandbox
}

fn trace_each_kind_of_call(libraries: &[Mpi]) {
    for &mpi in libraries {
        assert_each_kind_of_call(&built(mpi, "calls.c"), mpi);
    }
}

pub fn assert_each_kind_of_call(sandbox: &Sandbox, mpi: Mpi) {
    let expected = fs::read_to_string(repository("tests/programs/traced/calls.txt")).unwrap();
    sandbox.must(&traced(mpi, 2, "./app"));
    let bytes = take_trace(sandbox);
    let trace = Trace::read(&bytes).unwrap();
    let found = transcript(&trace);
    assert!(found == expected, "{mpi:?}\n{found}");
    assert_eq!(trace.header.state, TraceState::Whole);
}

#[test]
fn each_kind_of_call_is_traced_alike_in_every_abi() {
    trace_each_kind_of_call(&ONE_OF_EACH_ABI);
}

fn check_random_buffers(libraries: &[Mpi]) {
    for &mpi in libraries {
        assert_random_buffers(&built(mpi, "buffers.c"), mpi);
    }
}

pub fn assert_random_buffers(sandbox: &Sandbox, mpi: Mpi) {
    let expected = sandbox.must(&traced(mpi, 1, "./app"));
    let (bytes, mut trials) = (take_trace(sandbox), BTreeMap::new());
    let mut trial_at = HashMap::new();
    for event in Trace::read(&bytes).unwrap().events() {
        let (site, fault) = match event.unwrap() {
            Event::Send(Send {
                site, to: envelope, ..
            })
            | Event::Receive(Receive {
                site,
                from: envelope,
                ..
            }) => {
                trial_at.insert(site, envelope.tag);
                (site, None)
            }
            Event::BuffersOverlap { later, .. } => (later, Some(0)),
            Event::BufferChanged { started, .. } => (started, Some(1)),
            untracked @ Event::Untracked { .. } => panic!("{mpi:?} {untracked:?}"),
            _ => continue,
        };
        let faults = trials.entry(trial_at[&site]).or_insert([0; 2]);
        fault.into_iter().for_each(|fault| faults[fault] = 1);
    }
    let found =
        (trials.iter()).map(|(trial, [overlap, change])| format!("{trial} {overlap} {change}"));
    let wrong = found.zip(expected.lines()).filter(|(a, b)| a != b);
    assert_eq!(wrong.collect::<Vec<_>>(), [], "{mpi:?}");
    assert_eq!(trials.len(), expected.lines().count());
    let overlaps = trials.values().filter(|faults| faults[0] == 1).count();
    assert!((100..900).contains(&overlaps), "{overlaps}");
}

#[test]
fn overlaps_and_changes_are_exact_for_random_datatypes() {
    check_random_buffers(&ONE_OF_EACH_ABI);
}

#[test]
#[ignore = "soak"]
fn the_other_libraries_are_traced_too() {
    trace_each_kind_of_call(&OTHERS);
    check_random_buffers(&OTHERS);
}

/// Its state, and how many sends it has. Each request is completed once, by the thread that made it.
pub fn summary(bytes: &[u8]) -> (TraceState, usize) {
    let trace = Trace::read(bytes).unwrap();
    let (mut pending, mut current, mut sends) = (HashSet::new(), 0, 0);
    for event in trace.events() {
        match event.unwrap() {
            Event::Thread { thread } => current = thread,
            Event::Send(send) => {
                assert!(pending.insert((current, send.request)));
                sends += usize::from(send.to.peer == 0);
            }
            Event::Receive(receive) => assert!(pending.insert((current, receive.request))),
            Event::Completed { request, .. } => assert!(pending.remove(&(current, request))),
            fault @ (Event::Untracked { .. }
            | Event::BufferChanged { .. }
            | Event::BuffersOverlap { .. }) => panic!("{fault:?}"),
            _ => {}
        }
    }
    assert!(trace.header.state != TraceState::Whole || pending.is_empty());
    (trace.header.state, sends)
}

#[test]
fn a_mishap_may_end_the_trace_but_not_the_job() {
    use TraceState::*;
    let (mpi, half) = (Mpi::Mpich, ROUNDS / 2);
    let sandbox = built(mpi, "mishaps.c");
    for (program, state, sends) in [
        ("./app threads", Whole, 3 * ROUNDS..=3 * ROUNDS),
        ("./app fork", Whole, ROUNDS..=ROUNDS),
        ("./app kill", Open, half..=half),
        ("./app jump", Interrupted, half..=ROUNDS),
        ("./app rlimit", SizeLimit, half..=ROUNDS - 1),
        ("./app descriptors", WriteFailed, half..=ROUNDS - 1),
        (
            "WHYHANG_TRACE_LIMIT=100000 ./app none",
            SizeLimit,
            1000..=half,
        ),
    ] {
        let outcome = sandbox.run(&traced(mpi, 1, program));
        assert_eq!(outcome.stdout == "done\n", state != Open, "{outcome:?}");
        let found = summary(&take_trace(&sandbox));
        assert!(
            found.0 == state && sends.contains(&found.1),
            "{program}: {found:?}"
        );
    }
}

#[test]
fn a_full_disk_ends_the_trace_and_a_file_that_is_not_mapped_is_whole() {
    if !can_use_root() {
        return;
    }
    let mpi = Mpi::Mpich;
    let sandbox = built(mpi, "mishaps.c");
    for (system, state) in [
        ("tmpfs -o size=256k", TraceState::DiskFull),
        ("ramfs", TraceState::Whole),
    ] {
        let job = traced(mpi, 1, "./app none");
        let script = format!("mount -t {system} none traces && {job} && cp traces/* first");
        assert_eq!(
            sandbox.must(&format!("unshare --mount sh -c '{script}'")),
            "done\n"
        );
        let (found, sends) = summary(&fs::read(sandbox.path("first")).unwrap());
        assert_eq!(
            (found, sends == ROUNDS),
            (state, state == TraceState::Whole)
        );
    }
}

#[test]
fn a_match_order_is_forced_with_and_without_a_trace() {
    let mpi = Mpi::OpenMpi4;
    let sandbox = built(mpi, "wildcards.c");
    for (variables, expected) in [
        (
            "WHYHANG_MATCH_ORDER=0:1:2,0:2:1,0:3:2,0:4:1,1:1:2",
            "2 1 2 1\n",
        ),
        (
            "env -u WHYHANG_TRACE WHYHANG_MATCH_ORDER=0:1:1,0:2:2,0:3:1,0:4:2",
            "1 2 1 2\n",
        ),
    ] {
        let job = traced(mpi, 3, &format!("{variables} ./app"));
        assert_eq!(sandbox.must(&job), expected);
    }
    // The trace has the call as the program made it.
    let text = transcript(&Trace::read(&take_trace(&sandbox)).unwrap());
    assert!(
        text.contains("MPI_Recv Blocking #3 peer -1 tag 0 MPI_INT r0 w1 -> 0 0."),
        "{text}"
    );
}

#[test]
fn a_site_has_the_lines_of_python() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    let script = "from mpi4py import MPI\ndef wait():\n    MPI.COMM_WORLD.Barrier()\nwait()\n";
    fs::write(sandbox.path("job.py"), script).unwrap();
    sandbox.must(&format!(
        "mkdir traces && {}",
        traced(mpi, 1, &format!("{} job.py", python::DEBIAN))
    ));
    let bytes = take_trace(&sandbox);
    let lines = Trace::read(&bytes).unwrap().events().find_map(|event| {
        let Ok(Event::Site {
            call: "MPI_Barrier",
            frames,
            ..
        }) = event
        else {
            return None;
        };
        let lines = frames.iter().filter_map(|frame| match frame {
            Frame::Python { function, line, .. } => Some((function, line)),
            Frame::Native { .. } => None,
        });
        Some(lines.collect::<Vec<_>>())
    });
    assert_eq!(lines.unwrap(), [(&b"wait"[..], 3), (b"<module>", 4)]);
}

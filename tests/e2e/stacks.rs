//! Frames, held against eu-stack's and against marked source lines.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::support::*;
use crate::{ODD_RANK, odd_line, odd_rank, settled};

/// Each frame's module, file and line, outermost first.
type Trace = Vec<(String, Option<(String, u32)>)>;

fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap().to_owned()
}

/// Every thread's trace, and its functions in the program.
fn by_eu_stack(sandbox: &Sandbox, process: impl Display) -> BTreeSet<(Trace, Vec<String>)> {
    let text = sandbox.must(&format!(
        "DEBUGINFOD_URLS= eu-stack -n 0 -m -s -i -p {process}"
    ));
    let threads = text.split("TID ").skip(1).map(|thread| {
        let frames = thread.split("\n#").skip(1).map(|frame| {
            let (head, source) = frame.split_once('\n').unwrap_or((frame, ""));
            let (call, module) = head.rsplit_once(" - ").unwrap();
            let mut source = source.trim().split(':');
            let line = source
                .next()
                .map(file_name)
                .zip(source.next().map(|n| n.parse().unwrap()));
            let function = call.split_whitespace().nth(2).unwrap_or("??").to_owned();
            let module = if module.starts_with("[vdso") {
                "[vdso]"
            } else {
                module
            };
            ((file_name(module), line), function)
        });
        split(frames.collect::<Vec<_>>().into_iter().rev())
    });
    threads.collect()
}

fn split(
    frames: impl Iterator<Item = ((String, Option<(String, u32)>), String)>,
) -> (Trace, Vec<String>) {
    let frames: Vec<_> = frames.collect();
    let own = frames.iter().filter(|((module, _), _)| module == "app");
    let functions = own.map(|(_, function)| function.clone()).collect();
    (frames.into_iter().map(|frame| frame.0).collect(), functions)
}

/// Stops the rank, so that both tools see the same moment.
#[track_caller]
fn assert_same_as_eu_stack(sandbox: &Sandbox, process: Process) -> Report {
    process.stop();
    assert_stopped_same_as_eu_stack(sandbox, process)
}

#[track_caller]
pub fn assert_stopped_same_as_eu_stack(sandbox: &Sandbox, process: impl Display) -> Report {
    let report = sandbox.attach(format!("--full --samples 1 --pids {process}"));
    let ours = report.stacks.iter().map(|stack| {
        // eu-stack does not put tail calls back.
        let frames = stack
            .frames
            .iter()
            .filter(|f| f.found_by.as_deref() != Some("tail-call"));
        split(
            frames
                .cloned()
                .map(|f| ((f.module.unwrap(), f.file.zip(f.line)), f.function)),
        )
    });
    assert_eq!(ours.collect::<BTreeSet<_>>(), by_eu_stack(sandbox, process));
    report
}

#[test]
fn all_threads_match_eu_stack_on_every_library() {
    for mpi in Mpi::ALL {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, mpi, "", "inlined");
        let report = settled(&sandbox, &job, "MPI_Recv");
        let frames = report
            .frames(1)
            .iter()
            .map(|f| (&*f.function, f.line, f.inlined));
        let line = |mark| Some(line_of(ODD_RANK, mark));
        let expected = [
            ("main", line("@mode"), false),
            ("inlined", line("@inlined"), false),
            ("outer_inlined", line("@outer"), true),
            ("inner_inlined", line("@inner"), true),
            ("MPI_Recv", None, false),
        ];
        assert_eq!(frames.collect::<Vec<_>>(), expected, "{mpi:?}");
        assert_eq!(
            report.stacks.len(),
            2,
            "idle threads and progress loops are left out"
        );
        report.assert_whole_stacks();
        for rank in [0, 1] {
            assert!(
                assert_same_as_eu_stack(&sandbox, job.rank(rank))
                    .stacks
                    .len()
                    > 1
            );
        }
    }
}

#[test]
fn stacks_lead_through_signal_handlers() {
    for mode in ["in_handler", "on_other_stack"] {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", mode);
        let report = settled(&sandbox, &job, "pause");
        let expected = [
            "main",
            mode,
            "catch_fault",
            "faulting",
            "__restore_rt",
            "handler",
            "block",
            "pause",
        ];
        assert_eq!(report.functions(1), expected);
        assert_eq!(
            report.frames(1)[3].line,
            Some(line_of(ODD_RANK, "@faulting"))
        );
        report.assert_whole_stacks();
    }
}

#[test]
fn stacks_lead_through_the_vdso() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "in_vdso");
    eventually(|| {
        job.rank(1).signal(nix::sys::signal::Signal::SIGCONT);
        job.rank(1).stop();
        let report = sandbox.attach(format!("--full --samples 1 --pids {}", job.rank(1)));
        let module = report.frames(1).last().unwrap().module.clone().unwrap();
        (module == "[vdso]").then_some(()).ok_or(module)
    });
    // Only now, since the tools need not name a PLT stub on the way there alike.
    assert_same_as_eu_stack(&sandbox, job.rank(1));
}

fn through_relay(flags: &str) -> (Sandbox, Job, Report) {
    let sandbox = Sandbox::new();
    let source = sandbox.fetch("tests/programs/relay.c");
    sandbox.must(&format!(
        "gcc -O2 -shared -fPIC -o librelay.so {source} {flags}"
    ));
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "in_library");
    let report = settled(&sandbox, &job, "pause");
    (sandbox, job, report)
}

#[test]
fn a_stripped_function_is_unwound_and_not_given_its_neighbours_name() {
    let (sandbox, job, report) = through_relay("-s");
    assert_eq!(
        report.functions(1),
        ["main", "in_library", "relay", "??", "block", "pause"]
    );
    report.assert_one_gap("symbols", "1", "librelay.so has no line information");
    assert_same_as_eu_stack(&sandbox, job.rank(1));
}

#[test]
fn code_without_unwind_tables_is_crossed_and_guesses_are_marked() {
    for (flags, found_by) in [
        ("-g", None),
        ("-fno-omit-frame-pointer", Some("frame-pointer")),
        ("-fomit-frame-pointer", Some("scan")),
    ] {
        let (sandbox, job, report) =
            through_relay(&format!("-fno-asynchronous-unwind-tables {flags}"));
        assert_eq!(
            report.functions(1),
            ["main", "in_library", "relay", "hidden", "block", "pause"]
        );
        assert_eq!(
            report.gaps_about("stacks").len(),
            usize::from(found_by == Some("scan"))
        );
        let full = sandbox.attach(format!("--full --samples 1 {}", job.process()));
        let relay = full
            .frames(1)
            .iter()
            .find(|frame| frame.function == "relay");
        assert_eq!(relay.unwrap().found_by.as_deref(), found_by);
    }
}

#[test]
fn a_tail_call_keeps_the_users_line_and_the_calls_name() {
    for (mpi, flags) in Mpi::ALL
        .into_iter()
        .zip(["", "-fno-plt", "-Wl,-z,now,-z,ibtplt"])
    {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, mpi, flags, "tail_call");
        let report = settled(&sandbox, &job, "MPI_Finalize");
        assert_eq!(
            report.functions(1),
            ["main", "tail_call", "ends_in_call", "MPI_Finalize"]
        );
        assert_eq!(report.site(1), odd_line("@tail"));
    }
}

#[test]
fn large_and_deep_stacks_are_whole() {
    for (mode, depth) in [("huge_frame", 4), ("deep", 1005)] {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", mode);
        settled(&sandbox, &job, "pause");
        let report = sandbox.attach(format!("--samples 1 {}", job.process()));
        assert_eq!(
            (report.functions(1)[0], report.frames(1).len()),
            ("main", depth)
        );
        report.assert_whole_stacks();
    }
}

#[test]
fn a_rank_whose_main_thread_exited_is_read() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::Mpich, "", "main_exits");
    job.rank(1).await_states(|states| states.starts_with('Z'));
    let report = settled(&sandbox, &job, "pause");
    assert_eq!(report.functions(1), ["worker", "block", "pause"]);
    assert_eq!(report.site(1), odd_line("@block"));
}

//! Waves under `whyhang debug`, through the real amd-dbgapi over simulated hardware.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;

use crate::support::prompt::Terminal;
use crate::support::{gpu_amd as amd, *};

const KERNEL: &str = "tests/gpu/amd/solver.hip";

fn solver(architecture: &str, size: usize, arguments: &str) -> String {
    let job = Mpi::OpenMpi4.job(size, &format!("./solver {arguments}"));
    format!("env ROCM_PATH=$PWD/rocm SIMULATED_HARDWARE={architecture} {job}")
}

fn at(mark: &str) -> String {
    format!("solver.hip:{}", line_of(KERNEL, &format!("// @{mark}")))
}

/// Gives the answer, with each run of spaces made one.
#[track_caller]
fn expect(prompt: &mut Terminal, line: &str, wanted: &str) -> String {
    let answer = prompt.say(line).replace('\r', "");
    let answer = Vec::from_iter(answer.split(' ').filter(|it| !it.is_empty())).join(" ");
    assert!(
        answer.contains(wanted),
        "`{line}` lacks {wanted:?} in:\n{}",
        prompt.seen
    );
    answer
}

/// The Target Ids of the waves of the ranks in focus, and that of the current one.
fn waves(prompt: &mut Terminal) -> (BTreeSet<String>, String) {
    let answer = expect(prompt, "info threads", "AMDGPU Wave");
    let id = |line: &str| {
        Some(
            line.split_once("AMDGPU Wave ")?
                .1
                .split_once(" at ")?
                .0
                .to_owned(),
        )
    };
    let current = answer
        .lines()
        .find(|line| line.contains("* Thread"))
        .and_then(id);
    (
        answer.lines().filter_map(id).collect(),
        current.unwrap_or_default(),
    )
}

/// For a wave that is about to wait.
fn step_for_ever(sandbox: &Sandbox, prompt: &mut Terminal) {
    let _ = fs::remove_file(sandbox.path("waiting"));
    prompt.type_in("next\r");
    prompt.await_text("\n");
    eventually(|| fs::metadata(sandbox.path("waiting")).map_err(|_| prompt.seen.clone()));
}

fn start(sandbox: &Sandbox, job: &str) -> Terminal {
    let mut prompt = Terminal::start(sandbox, &format!("whyhang debug {job}"));
    prompt.await_text(" stopped) ");
    prompt
}

#[test]
fn a_locked_wave_steps_alone_on_a_device_that_frees_up_and_new_waves_come_after_it() {
    let sandbox = amd::sandbox();
    fs::write(sandbox.path("busy"), "").unwrap();
    let prompt = &mut start(&sandbox, &format!("-- {}", solver("gfx90a", 2, "")));
    expect(
        prompt,
        "info queues",
        "[0-1] No queues are currently active.",
    );
    expect(prompt, "show architecture", "(currently \"i386:x86-64\").");
    expect(prompt, &format!("tbreak {}", at("second")), "is pending");
    expect(
        prompt,
        "continue",
        &format!(
            "Breakpoint 1: ranks 0-1, thread 4, at {} in iterate",
            at("second")
        ),
    );
    let (resident, current) = waves(prompt);
    assert_eq!((resident.len(), &*current), (4, "1:1:1:1 (0,0,0)/0"));

    // The resident waves are past this line, so only a new one can come to it.
    expect(
        prompt,
        "break iterate",
        &format!("Breakpoint 2 at {} in iterate, for ranks 0-1", at("first")),
    );
    expect(prompt, "set scheduler-locking on", "is on");
    fs::remove_file(sandbox.path("busy")).unwrap();
    for mark in ["third", "calls", "inlines", "sixth", "seventh"] {
        let answer = expect(
            prompt,
            "next",
            &format!("ranks 0-1, thread 4, at {} in iterate", at(mark)),
        );
        assert!(!answer.contains("Breakpoint"), "{answer}");
        assert_eq!(waves(prompt), (resident.clone(), current.clone()));
    }
    // A locked thread of the host runs alone too.
    for (line, wanted) in [
        ("thread 1", "* Thread 1"),
        ("stepi", "rank"),
        ("thread 4", "(0,0,0)/0"),
    ] {
        expect(prompt, line, wanted);
    }
    let others = expect(prompt, "info threads", "* Thread 4 AMDGPU Wave");
    assert_eq!(others.matches(&at("second")).count(), 3, "{others}");

    expect(prompt, "set scheduler-locking off", "is off");
    expect(
        prompt,
        "continue",
        &format!("Breakpoint 2: ranks 0-1, thread 8, at {}", at("first")),
    );
    let (all, newcomer) = waves(prompt);
    assert!(
        all.len() == 16 && !resident.contains(&newcomer),
        "{all:?} {newcomer}"
    );
    expect(prompt, "continue", "Breakpoint 2: ranks 0-1, thread 9,");
    expect(
        prompt,
        "info break",
        "breakpoint already hit 4 times: [0-1] 2",
    );

    for (line, wanted) in [
        ("print $_wave_id", "[0-1] \"(2,0,0)/1\""),
        (
            "show convenience",
            "$_thread = [0-1] 9\n$_wave_id = [0-1] \"(2,0,0)/1\"",
        ),
        (
            "show architecture",
            "[0-1] The target architecture is set to \"auto\" (currently \"amdgcn:gfx90a\").",
        ),
        (
            "info agents",
            "Ranks Id State Target Id Architecture Device Name Cores Threads Location\n[0-1] * 1 A AMDGPU Agent (GPUID 7000) gfx90a",
        ),
        (
            "info queues",
            "Ranks Id Target Id Type Read Write Size Address\n[0-1] * 1 AMDGPU Queue 1:1 (QID 0) HSA 0 1 16384 0x",
        ),
        (
            "info queues 2",
            "Address\n[0-1] 2 AMDGPU Queue 2:2 (QID 1) HSA 0 0",
        ),
        ("info queues 9", "[0-1] No active queues match '9'."),
        ("info queues x", "Write it as: info queues"),
        (
            "queue find 2:. .QID",
            "[0-1] Queue 2 has Target Id 'AMDGPU Queue 2:2 (QID 1)'",
        ),
        ("queue find QID 7", "[0-1] No queues match 'QID 7'"),
        ("queue find [", "is no regular expression"),
        (
            "info dispatches",
            "[0-1] * 1 AMDGPU Dispatch 1:1:1 (PKID 0) [1024,1,1] [128,1,1] B|Aa|Rs iterate",
        ),
        ("info inferiors", "/solver"),
        ("print gate", "is a wave, whose variables"),
        ("condition 2 gate == 0", "may use only $rank"),
        ("list", "// @first"),
        ("bt", "Waves: 32 on the GPUs of 2 ranks"),
        ("why", "Waves: 32 on the GPUs of 2 ranks"),
        ("thread 1", "* Thread 1"),
        ("print $_wave_id", "[0-1] void"),
        ("thread 6", "[0-1] * Thread 6 AMDGPU Wave 1:1:1:3 (1,0,0)/0"),
        ("clear iterate", "Deleted breakpoint 2"),
    ] {
        expect(prompt, line, wanted);
    }
    fs::write(sandbox.path("release"), "").unwrap();
    let ending = expect(prompt, "continue", "exited normally");
    assert_eq!(
        ending
            .matches("is right; 12 waves were halted at launch")
            .count(),
        2,
        "{ending}"
    );
    prompt.type_in("quit\r");
    assert_eq!(prompt.status(), Some(0));
}

#[test]
fn a_wave_steps_into_and_out_of_calls_and_over_its_breakpoints_until_it_ends() {
    let sandbox = amd::sandbox();
    let prompt = &mut start(&sandbox, &format!("-- {}", solver("gfx90a", 1, "")));
    let line = |mark: &str, function: &str| format!("thread 4, at {} in {function}", at(mark));
    for (command, wanted) in [
        (&*format!("break {}", at("third")), "is pending"),
        ("continue", &line("third", "iterate")),
        ("set scheduler-locking step", "is step"),
        ("stepi", &line("third", "iterate (gfx90a.co+0x")),
        ("next", &line("calls", "iterate")),
        ("step", &line("smooths", "smooth")),
        ("up", &format!("#1 at {} in iterate", at("calls"))),
        ("down", "#0 at"),
        ("finish", &line("inlines", "iterate")),
        ("step", &line("blends", "blend")),
        ("finish", &line("sixth", "iterate")),
        ("finish", "no known caller"),
        // A breakpoint in a call ends a `next` over it.
        ("thread 5", "(0,0,0)/1"),
        ("tbreak smooth", "Temporary breakpoint 2"),
        (
            "next 3",
            &format!("Breakpoint 2: rank 0, thread 5, at {}", at("smooths")),
        ),
        (
            "next 3",
            &format!("thread 5, at {} in iterate", at("inlines")),
        ),
        ("thread 4", "(0,0,0)/0"),
        ("next 2", &line("meets", "iterate")),
    ] {
        expect(prompt, command, wanted);
    }
    // Alone, it never gets past the barrier.
    step_for_ever(&sandbox, prompt);
    prompt.type_in("\x03");
    let stop = prompt.await_text(" stopped) ");
    assert!(
        stop.contains(&format!("Stopped: rank 0, {}", line("meets", "iterate"))),
        "{stop}"
    );

    expect(prompt, "set scheduler-locking off", "is off");
    expect(prompt, "next 2", "Breakpoint 1: rank 0, thread 6,");
    expect(prompt, "delete", "Deleted");
    // All other waves run into the breakpoint at which this call returns, and are passed on.
    expect(prompt, "next 2", &format!("thread 6, at {}", at("inlines")));
    expect(prompt, &format!("tbreak {}", at("adds")), "Temporary");
    fs::write(sandbox.path("release"), "").unwrap();
    expect(prompt, "continue", &at("adds"));
    expect(prompt, "set scheduler-locking on", "is on");
    expect(prompt, "next", &at("ends"));
    expect(prompt, "next", "The thread has ended: rank 0 at solver.c");
    expect(prompt, "thread 19", "(7,0,0)/1");
    expect(prompt, "continue", "The thread has ended");
    assert_eq!(waves(prompt).0.len(), 14);
    prompt.type_in("detach\r");
    prompt.await_text("rank 0 is right");
}

#[test]
fn locking_is_refused_before_gfx90a_and_a_fault_is_shown_and_passed_on() {
    let sandbox = amd::sandbox();
    let steps = [
        (
            "set scheduler-locking on",
            "before gfx90a that can deadlock the device. This GPU is a gfx908",
        ),
        ("show scheduler-locking", "is off"),
        (&*format!("tbreak {}", at("counts")), "in count_groups"),
        ("tbreak blend if $rank == 0", "pending"),
        ("tbreak smooth if $rank == 1", "pending"),
        ("continue", "Breakpoint 1: ranks 0-1 at solver.hip"),
        (
            "continue",
            &format!(
                "Breakpoint 2: rank 0, thread 4, at {} in blend",
                at("blends")
            ),
        ),
        ("frame", &format!("[1] #0 at {} in smooth", at("smooths"))),
        ("show architecture", "amdgcn:gfx908"),
        ("focus 1", ""),
        ("continue", "GPU memory violation: rank 1, thread "),
        (
            "why",
            "of rank 1 faulted on the GPU (memory violation) in kernel iterate",
        ),
        ("continue", "SIGABRT: rank 1"),
        ("quit", ""),
    ];
    sandbox.debug_expecting(&steps, &format!("-- {}", solver("gfx908", 2, "fault")));
}

#[test]
fn however_the_debugger_ends_no_breakpoint_and_no_halted_wave_is_left() {
    let sandbox = amd::sandbox();
    let mut job = sandbox.start(&solver("gfx90a", 2, ""));
    job.await_ranks(2);
    let endings = [
        ("detach", None),
        ("quit", None),
        ("\x04", None),
        ("", Some(Signal::SIGTERM)),
        ("", Some(Signal::SIGKILL)),
    ];
    for (keys, signal) in endings {
        let script = format!(
            "sh -c 'echo $$ >debugger; exec whyhang debug --attach {}'",
            job.process()
        );
        let prompt = &mut Terminal::start(&sandbox, &script);
        prompt.await_text(" stopped) ");
        expect(prompt, &format!("break {}", at("spins")), "Breakpoint 1 at");
        expect(prompt, "continue", "Breakpoint 1: ranks 0-1, thread");
        expect(prompt, "set scheduler-locking on", "is on");
        if let Some(signal) = signal {
            // Rank 1 then has a breakpoint in its code, and a wave that steps for ever.
            expect(prompt, "focus 1", "");
            expect(prompt, "delete", "Deleted");
            expect(prompt, "break iterate", "Breakpoint 2");
            step_for_ever(&sandbox, prompt);
            sandbox.must(&format!("kill -{} $(cat debugger)", signal as i32));
        }
        match keys {
            "detach" => drop(prompt.say(keys)),
            "quit" => prompt.type_in("quit\r"),
            keys => prompt.type_in(keys),
        }
        for rank in job.ranks.values() {
            let question = sandbox.path(&format!("disturbed.{rank}"));
            fs::write(&question, "").unwrap();
            eventually(|| {
                (!question.exists())
                    .then_some(())
                    .ok_or(prompt.seen.clone())
            });
        }
    }
    fs::write(sandbox.path("release"), "").unwrap();
    let outcome = job.finish();
    assert_eq!(
        (outcome.status, outcome.stdout.matches("is right").count()),
        (Some(0), 2),
        "{outcome:?}"
    );
}

#[test]
fn root_loads_no_library_that_another_users_rank_names() {
    if !can_use_root() {
        return;
    }
    let sandbox = amd::furnish(Sandbox::ordinary_user());
    let job = amd::launch(&sandbox, 1, "");
    let mut debug = sandbox.command(&format!(
        "whyhang debug --batch -ex 'info threads' --attach {}",
        job.process()
    ));
    let outcome = Outcome::from(debug.uid(0).gid(0).output().unwrap());
    assert!(
        outcome
            .stdout
            .contains("one that another user's rank names is not loaded"),
        "{outcome:?}"
    );
}

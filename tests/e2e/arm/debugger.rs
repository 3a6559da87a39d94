//! The debugger on aarch64.

use crate::support::*;
use crate::{debug_stepping, debug_values};

const MPI: Mpi = Mpi::Mpich;
const SOURCE: &str = "tests/programs/arm_debugged.c";
/// A program stops at its start only if it has an MPI library. Its atomics are exclusive loads and
/// stores, and its return addresses are signed.
const FLAGS: &str = "-Wl,--no-as-needed -mno-outline-atomics -mbranch-protection=standard";
const PLAIN: &str = "-O0 -fno-omit-frame-pointer";

fn at(mark: &str) -> String {
    format!("arm_debugged.c:{}", line_of(SOURCE, &format!("@{mark} ")))
}

#[test]
fn a_session_breaks_steps_across_atomics_finishes_and_watches() {
    let arm = ArmMachine::new();
    arm.build(MPI, SOURCE, &format!("{PLAIN} {FLAGS}"));
    let steps = [
        ("next", &*at("scales")),
        ("step", "in scaled"),
        ("finish", "Value returned = [0] {x = 1.5, y = 3, z = 4.5}\n"),
        ("watch counter", "Hardware watchpoint 1"),
        ("continue", "Old value = [0] 1\nNew value = [0] 11\n"),
        ("delete", "Deleted"),
        ("break add_by_lines", &at("lines")),
        ("continue", "Breakpoint 2: rank 0"),
        ("next", &at("load")),
        ("stepi", &at("retry")),
        ("print counter", "[0] 111\n"),
        ("catch nan", "Most Arm processors cannot"),
        ("continue", "exited normally"),
    ];
    let batch = arm.debug_expecting(&steps, "-- ./app");
    assert!(batch.answers[0].contains(&at("atomic")), "{batch:?}");
}

#[test]
#[ignore = "soak"]
fn results_registers_signals_system_calls_and_traps_are_followed() {
    let arm = ArmMachine::new();
    arm.build(MPI, SOURCE, &format!("{PLAIN} {FLAGS}"));
    let set = |mark| format!("tbreak {}", at(mark));
    let steps = [
        ("print (int)high + own + private", "[0] 215\n"),
        ("print (char)200 == high", "[0] 1\n"),
        (
            "print third",
            "[0] 0.333333333333333333333333333333333317\n",
        ),
        ("watch *(char (*)[200])&counter", "watches 4 aligned pieces"),
        // The stop makes the store fail, and the second try must not stop again.
        (&format!("break {}", at("add")), "Breakpoint"),
        ("continue", &at("add")),
        ("print $x10", "[0] 11\n"),
        ("watch pair[1]", "Hardware watchpoint"),
        ("continue", "Old value = [0] 0\nNew value = [0] 3\n"),
        ("print counter", "[0] 111\n"),
        ("delete", "Deleted"),
        ("rwatch limit", "Hardware read watchpoint"),
        ("continue", &at("reads")),
        ("delete", "Deleted"),
        ("advance weighed", "in weighed"),
        ("finish", "Value returned = [0] {weight = 0.5, index = 5}\n"),
        ("advance turned", "in turned"),
        ("finish", "Value returned = [0] 1 + 2i\n"),
        ("print $s1", "[0] 2\n"),
        ("advance widened", "in widened"),
        ("print $w0", "[0] 3\n"),
        ("finish", "Value returned = [0] 1\n"),
        ("advance spread", "in spread"),
        ("finish", "Value returned = [0] {1, 2, 3, 4}\n"),
        ("advance filled", "in filled"),
        (
            "finish",
            "Value returned = [0] {cells = {10, 11, 12, 13, 14}}\n",
        ),
        (&set("filled"), "Temporary"),
        ("continue", &at("filled")),
        ("finish", "Value returned = [0] <not saved>\n"),
        ("set var $d7 = 2.5", ""),
        ("print $v7[0]", "[0] 2.5\n"),
        // Through the linkage table and the loader, which has yet to bind the function.
        ("step", &at("signals")),
        (&set("handler"), "Temporary"),
        ("continue", &at("handler")),
        ("next", "in handle"),
        ("next", "in main"),
        (&set("svc"), "Temporary"),
        ("continue", &at("svc")),
        ("until", "in wait_for_thread"),
        ("print $x0", "[0] 1\n"),
        ("gdb 0 -nx -batch -ex 'print handled'", "$1 = 1"),
        ("continue", "SIGTRAP: rank 0"),
        ("continue", &at("traps")),
        ("continue", "by SIGTRAP"),
    ];
    let batch = arm.debug_expecting(&steps, "-- ./app traps");
    assert!(batch.outcome.stdout.contains("counter 111, sum 52\n"));
}

#[test]
#[ignore = "soak"]
fn a_step_through_a_system_call_lets_the_other_threads_run() {
    let arm = ArmMachine::new();
    arm.build(MPI, SOURCE, &format!("-O2 {FLAGS}"));
    let first = format!("break {}", at("svc"));
    let mut commands = vec![&*first, "continue"];
    commands.extend(["stepi"; 24].into_iter().chain(["delete", "continue"]));
    let output = arm.debug(&commands, "-- ./app").outcome.stdout;
    assert!(output.contains("counter 111, sum 52\n"), "{output}");
}

#[test]
#[ignore = "soak"]
fn lines_are_stepped_as_gdb_does() {
    let c = format!("{}{}", "s".repeat(45), "n".repeat(12));
    for (source, flags, start, path) in [
        (
            "debugged.c",
            "-O2 -mbranch-protection=standard",
            "step",
            &*c,
        ),
        ("stepped.cpp", PLAIN, "measure", "ssfssssssssssssssssnnnn"),
        (
            "stepped.f90",
            PLAIN,
            "smoothing::relax",
            "ssssssssssnnnnnnnnnn",
        ),
    ] {
        let arm = ArmMachine::new();
        arm.build(MPI, &format!("tests/programs/{source}"), flags);
        debug_stepping::compare_built(&arm, start, path);
    }
}

fn compare_values(source: &str, flags: &str) {
    let arm = ArmMachine::new();
    let library = arm.fetch("tests/programs/values_library.c");
    (arm.host).must(&format!(
        "aarch64-linux-gnu-gcc -g -O2 -shared -fPIC -o libvalues.so {library}"
    ));
    let flags = format!("{flags} -DMPICH_SKIP_MPICXX -L. -lvalues -Wl,-rpath,$PWD");
    arm.build(MPI, source, &flags);
    // This machine's gdb prints the first as 0, and rounds the second down.
    let left_out = ["print tiny", "print (float)1 / 3", "print $sp == $rsp"];
    debug_values::compare_built(&arm, source, |command| !left_out.contains(&command));
}

#[test]
#[ignore = "soak"]
fn c_values_are_gdbs() {
    compare_values("tests/programs/values.c", "-O2");
}

#[test]
#[ignore = "soak"]
fn fortran_values_are_gdbs() {
    compare_values("tests/programs/values.f90", "-O0");
}

#[test]
#[ignore = "soak"]
fn exceptions_are_caught() {
    let (arm, source) = (ArmMachine::new(), "tests/programs/observed.cpp");
    arm.build(MPI, source, "-O0");
    let at = |mark| format!("observed.cpp:{}", line_of(source, mark));
    let steps = [
        ("catch throw range", "Catchpoint 1"),
        ("continue", &*at("@looks")),
        ("print index", "[0] 5\n"),
        ("catch rethrow", "Catchpoint 2"),
        ("continue", "std::out_of_range: vector::_M_range_check"),
        ("delete", "Deleted"),
        ("continue", "It is std::out_of_range: vector"),
        ("continue", "by SIGABRT"),
    ];
    arm.debug_expecting(&steps, "-- ./app dies");
}

#[test]
#[ignore = "soak"]
fn python_stops_and_steps() {
    const FOLDER: &str = "tests/programs/python_debugged";
    let arm = ArmMachine::new();
    let [script, ..] = ["main", "model", "late"].map(|it| arm.fetch(&format!("{FOLDER}/{it}.py")));
    let steps = [
        ("break step if round == 1", "Breakpoint 1"),
        ("continue", "in Grid.step"),
        ("next", "in Grid.step"),
        ("info locals", "own = [0] 2\n"),
        ("finish", "Value returned = [0] 5\n"),
        ("continue", "Uncaught ValueError"),
        ("kill", ""),
    ];
    let job = Mpi::OpenMpi4.job(1, &format!("python3 {script}"));
    arm.debug_expecting(&steps, &format!("-- {job}"));
}

/// In every other round the guard is killed first, so that only the recorder is left to help.
#[test]
#[ignore = "soak"]
fn a_job_outlives_an_agent_that_is_killed_while_it_steps_or_watches() {
    let arm = ArmMachine::new();
    arm.build(MPI, "tests/programs/self_checking.c", "");
    let triggers = [
        "watch received if received < 0\n",
        "break step if round < 0\n",
    ];
    for round in 0..8 {
        arm.must("rm -f stop");
        let mut debugger = arm.start("whyhang debug -- ./app");
        debugger.type_in(&format!("{}continue\n", triggers[round / 2 % 2]));
        debugger.await_ranks(1);
        let guard = ["", "$(pgrep -x debug-guard)"][round % 2];
        arm.must(&format!(
            "kill -KILL {guard} $(pgrep -x whyhang-agent) && sleep 0.05 && touch stop"
        ));
        debugger.close_input();
        let outcome = debugger.finish();
        let is_whole = outcome.stdout.contains("rank 0 is whole");
        assert!(is_whole, "round {round}: {outcome:?}");
    }
}

//! The debugger's commands, on sets of ranks.

use crate::support::prompt::Terminal;
use crate::support::*;

pub const SOURCE: &str = "tests/programs/debugged.c";

pub fn at(mark: &str) -> String {
    format!("debugged.c:{}", line_of(SOURCE, mark))
}

/// The lines in which the ranks give their results.
pub fn results(output: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(output.lines().filter(|line| line.starts_with("result ")));
    lines.sort();
    lines
}

#[test]
fn commands_act_on_the_focus_and_answers_are_merged() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, SOURCE, "-O0");
    let (step, reduction) = (at("step begins"), at("/* reduction"));
    let steps: &[(&str, &str)] = &[
        (
            &format!("tbreak {}", at("/* long line")),
            "Temporary breakpoint 1 at",
        ),
        (
            "continue",
            &format!("Breakpoint 1: ranks 0-2 at {}", at("/* long line")),
        ),
        (
            "next",
            &format!("ranks 0-2 at {}", at("after the long line")),
        ),
        (
            "break step if round == 2 + $rank / 3",
            &format!("Breakpoint 2 at {step}"),
        ),
        (
            "continue",
            &format!("Breakpoint 2: ranks 0-2 at {step} in step\n"),
        ),
        ("print round + (rank > 1)", "[0-1] 2\n[2] 3\n"),
        ("info args", "round = [0-2] 2\n"),
        ("up", &format!("[0-2] #1 at {} in main", at("calls step"))),
        ("print argc", "[0-2] 1\n"),
        ("up", "outermost"),
        ("down", "#0"),
        ("list", "/* reduction */"),
        ("list", "/* in worker */"),
        ("list square", "/* in square */"),
        ("focus 1-2", ""),
        (
            &format!("break {}", at("after the reduction")),
            "for ranks 1-2",
        ),
        (
            "continue",
            &format!(
                "ranks 1-2 are still running, blocked in MPI_Allreduce at {reduction}, waiting for rank 0 (held)"
            ),
        ),
        (
            "why",
            &format!("Stalled: rank 0 is held by the debugger at {step}"),
        ),
        ("print round", "Running"),
        ("focus all", ""),
        (
            "bt",
            &format!("step  {reduction} › MPI_Allreduce  2 ranks  1-2"),
        ),
        ("focus 0", ""),
        ("watch total", "Hardware watchpoint 4"),
        ("focus all", ""),
        ("continue", "Old value = [0] 181\nNew value = [0] 300\n"),
        ("info break", "breakpoint already hit 3 times: [0-2] 1"),
        ("delete 4", "[0] Deleted breakpoint 4."),
        (
            &format!("clear {}", at("after the reduction")),
            "[1-2] Deleted breakpoint 3.",
        ),
        ("finish", "Value returned = [0-2] 119\n"),
        ("break factorial if n == 3", "Breakpoint 5"),
        ("continue", "Breakpoint 5: ranks 0-2"),
        ("finish", "Value returned = [0-2] 6\n"),
        ("disable", ""),
        ("watch rest", "Hardware watchpoint 6"),
        ("continue", "New value = [0-2] 6\n"),
        (
            "continue",
            "Watchpoint 6 is deleted, as its frame has returned: ranks 0-2",
        ),
        ("stepi", "(app+0x"),
        ("print nothing", "nothing"),
        ("print 1 +", "ends too soon"),
        ("focus 2-7", "The job has no rank 3-7"),
        ("focus x", "write sets like 0-5,7"),
        ("break debugged.c:9999", "no code at line 9999"),
        ("break step if nothing", "nothing"),
        ("break nothing", "pending"),
        ("delete 99", "No rank in focus has breakpoint 99"),
        (
            &format!("tbreak {}", at("/* prints")),
            "Temporary breakpoint 8",
        ),
        ("continue", "Breakpoint 8: ranks 0-2"),
        ("set var total = 100 * $rank", ""),
        ("continue", "ranks 0-2 exited normally"),
        ("next", "No rank is left"),
    ];
    let batch = sandbox.debug_expecting(steps, &format!("-- {}", mpi.job(3, "./app")));
    let start = format!("Started: ranks 0-2 at {} in main", at("main begins"));
    assert!(batch.answers[0].starts_with(&start), "{batch:?}");
    assert_eq!(
        results(&batch.outcome.stdout),
        ["result 0 1", "result 1 101", "result 2 201"]
    );
    assert_eq!(batch.outcome.status, Some(0));
}

#[test]
fn breakpoints_are_right_with_threads_children_signals_and_libraries() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "");
    let plugin = sandbox.fetch("tests/programs/plugin.c");
    sandbox.must(&format!("gcc -g -shared -fPIC -o plugin.so {plugin}"));
    let job = mpi.job(2, "./app threads forks plugin signals");
    let mut steps = vec![
        ("break square", "Breakpoint 1"),
        ("break plugged", "pending"),
        ("break twice if 0", "(2 locations)"),
    ];
    // Three threads make 20 calls each, and the parent one. Those of its children do not count.
    steps.extend([("continue", "Breakpoint 1: "); 61]);
    steps.extend([
        ("info break", "already hit 122 times: [0-1] 61"),
        ("condition 1 value < 0", ""),
        (
            "continue",
            "Breakpoint 2: ranks 0-1 at plugin.c:2 in plugged",
        ),
        ("continue", "Breakpoint 2: ranks 0-1"),
        ("print value", "[0-1] 1\n"),
        ("break MPI_Allreduce", "in PMPI_Allreduce"),
        ("continue", "inside MPI_Allreduce"),
        ("continue", "inside MPI_Allreduce"),
        ("print round", "[0-1] 1\n"),
        ("delete 4", "Deleted"),
        ("continue", "ranks 0-1 exited normally"),
    ]);
    let batch = sandbox.debug_expecting(&steps, &format!("-- {job}"));
    assert_eq!(results(&batch.outcome.stdout), results(&sandbox.must(&job)));
}

#[test]
fn scheduler_locking_runs_one_thread() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "-O0");
    let mut steps = vec![
        ("tbreak worker", "Temporary"),
        ("continue", "in worker"),
        ("set scheduler-locking on", "on"),
        ("break square", "Breakpoint 2"),
    ];
    steps.extend([("continue", "in square"); 20]);
    steps.extend([
        ("print value", "[0] 19\n"),
        ("continue", "The thread has ended"),
        ("thread 1", "in with_threads"),
        ("thread 99", "no such thread"),
    ]);
    let batch = sandbox.debug_expecting(&steps, &format!("-- {}", mpi.job(1, "./app threads")));
    let thread = |answer: &String| answer.split_once("thread ").unwrap().1[..2].to_owned();
    assert!(
        batch.answers[5..25]
            .iter()
            .all(|it| thread(it) == thread(&batch.answers[2]))
    );
    assert_eq!(results(&batch.outcome.stdout).len(), 1, "{batch:?}");
}

#[test]
fn steps_stop_in_a_runtime_that_has_called_the_program() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "-O0");
    let last_line = format!("tbreak debugged.c:{}", line_of(SOURCE, "/* in worker") + 1);
    let steps = [
        ("tbreak worker", "Temporary"),
        ("continue", "in worker"),
        ("set scheduler-locking on", "on"),
        ("finish", "Value returned = [0] "),
        ("set scheduler-locking off", "off"),
        (&last_line, "Temporary"),
        ("continue", "in worker"),
        ("next 2", "in start_thread"),
        ("next", "Use `continue`"),
        ("continue", "exited normally"),
    ];
    sandbox.debug_expecting(&steps, &format!("-- {}", mpi.job(1, "./app threads")));
}

#[test]
fn deadlocks_and_failed_commands_are_told_apart() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi5);
    sandbox.build(mpi, SOURCE, "");
    let steps = [
        (
            "continue",
            "ranks 0-1 are still running, blocked in MPI_Recv",
        ),
        ("why", "Deadlock: "),
        ("queues", "Messages: 2 unmatched"),
        ("interrupt", "inside MPI_Recv"),
        ("why", "never count as deadlocked"),
        ("quit", "ended by SIGKILL"),
    ];
    let batch = sandbox.debug_expecting(&steps, &format!("-- {}", mpi.job(2, "./app deadlock")));
    assert!(!batch.answers[5].contains("Deadlock"), "{batch:?}");
    assert_eq!(
        (batch.outcome.status, sandbox.processes_named("app")),
        (Some(0), vec![])
    );

    let mpi = Mpi::Mpich;
    sandbox.build(mpi, SOURCE, "");
    std::fs::write(
        sandbox.path("script"),
        "# saved elsewhere\r\n\r\necho second\r\n",
    )
    .unwrap();
    let batch = |commands| {
        let job = mpi.job(2, "./app fails");
        sandbox.run(&format!(
            "whyhang debug --batch -ex 'echo first' -x script {commands} -- {job}"
        ))
    };
    let (fine, failed) = (
        batch("-ex continue"),
        batch("-ex 'print nothing' -ex 'echo third'"),
    );
    assert!(fine.stdout.contains("first\nsecond\n"), "{fine:?}");
    assert_eq!(
        (fine.status, failed.status),
        (Some(3), Some(125)),
        "{fine:?}\n{failed:?}"
    );
    assert!(!failed.stdout.contains("third") && failed.stderr.contains("`print nothing` failed"));
    assert_eq!(results(&failed.stdout), results(&fine.stdout));
}

#[test]
fn the_prompt_has_history_completion_ctrl_c_and_gdb() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "-O0");
    let mut terminal = Terminal::start(
        &sandbox,
        &format!("whyhang debug -- {}", mpi.job(2, "./app hold")),
    );
    terminal.await_text("(whyhang [0-1] 2/2 stopped) ");
    assert!(terminal.say("help").contains("diagnose the whole job"));
    assert!(terminal.say("tbr\tfacto\t").contains("in factorial"));
    assert!(
        terminal
            .say("foc\t1")
            .ends_with("(whyhang [1] 1/1 stopped) ")
    );
    assert!(terminal.say("focus all").ends_with("[0-1] 2/2 stopped) "));
    // Twice up in the history.
    assert!(terminal.say("\x1b[A\x1b[A").ends_with("[1] 1/1 stopped) "));
    terminal.say("focus all");
    terminal.type_in("continue\r");
    terminal.await_text("ready ");
    terminal.await_text("ready ");
    terminal.type_in("\x03");
    assert!(
        terminal
            .await_text("2/2 stopped) ")
            .contains("Stopped: rank")
    );
    sandbox.must("touch go");
    assert!(terminal.say("continue").contains("Breakpoint 1: ranks 0-1"));
    assert!(terminal.say("next").contains(&at("/* recursion")));
    // An empty line repeats a step.
    assert!(terminal.say("").contains("return n * rest"));

    let before = terminal.say("print $pc");
    terminal.type_in("gdb 1 -nx\r");
    terminal.await_text("(gdb) ");
    terminal.type_in("set var rest = 7\rprint rank + 40\r");
    terminal.await_text("$1 = 41");
    terminal.type_in("quit\r");
    terminal.await_text("(y or n) ");
    terminal.type_in("y\r");
    terminal.await_text("2/2 stopped) ");
    assert_eq!(terminal.say("print $pc"), before);
    assert!(terminal.say("print rest").contains("[1] 7"));
    assert!(terminal.say("finish").contains("[1] 28"));

    terminal.type_in("\x04");
    terminal.await_text("result ");
    assert_eq!(terminal.status(), Some(0));
    assert!(
        sandbox
            .must("cat .cache/whyhang/history")
            .contains("print rest")
    );
}

#[test]
fn python_ranks_stop_in_mpi_init_and_are_shown_at_their_own_lines() {
    let (sandbox, source) = (Sandbox::new(), "examples/python/uncaught_exception.py");
    let script = sandbox.fetch(source);
    let call = format!(
        "ranks 0-1 at {script}:{} in total_mass",
        line_of(source, "allreduce")
    );
    let steps = [
        ("break MPI_Comm_dup", "Breakpoint 1"),
        ("continue", &*call),
        ("list", "world.allreduce("),
        (&format!("list {script}:1"), "from mpi4py"),
        ("print rank +", "Check its operators, brackets and quotes."),
        ("print world.rank, world.size", "[0] (0, 2)\n[1] (1, 2)\n"),
        ("delete", "Deleted"),
        ("frame 1", "in total_mass"),
        ("finish", "Value returned = [0-1] 150.0\n"),
    ];
    let job = Mpi::OpenMpi4.job(2, &format!("/usr/bin/python3 {script}"));
    let batch = sandbox.debug_expecting(&steps, &format!("-- {job}"));
    assert!(
        batch.answers[0].contains("in <module>, inside MPI_Init"),
        "{batch:?}"
    );
    assert_eq!(batch.outcome.status, Some(0));
}

#[test]
fn gdb_can_call_functions_and_a_handled_fault_is_delivered_once() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, SOURCE, "-O0");
    let steps = [
        ("continue", "SIGSEGV: rank 0"),
        ("stepi", "in unprotect"),
        ("continue", "SIGSEGV: rank 0"),
        ("gdb 0 -nx -batch -ex 'print square(7)'", "$1 = 49"),
        ("continue", "SIGSEGV: rank 0"),
        ("continue", "exited normally"),
    ];
    sandbox.debug_expecting(&steps, &format!("-- {}", mpi.job(1, "./app faults")));
}

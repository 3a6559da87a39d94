//! A long sitting at the prompt: restarts, displays, breakpoints' commands, plots and dumps.

use crate::debug::{SOURCE, at, results};
use crate::support::prompt::Terminal;
use crate::support::*;

const MPI: Mpi = Mpi::Mpich;

#[test]
fn run_starts_the_job_again_with_its_breakpoints_displays_and_focus() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "-O0");
    let line = format!(
        "break {} if round == 4",
        line_of(SOURCE, "after the reduction")
    );
    let steps = [
        ("tbreak main", "Temporary breakpoint 1"),
        ("break step if round == 2", "Breakpoint 2"),
        ("run", "Breakpoint 1: ranks 0-1"),
        ("continue", "Breakpoint 2: ranks 0-1"),
        ("display/x round + 10", "1: /x round + 10 = [0-1] 0xc\n"),
        ("display nothing", "nothing"),
        (&line, "Breakpoint 3"),
        ("watch own", "watchpoint 4"),
        ("focus where rank == 1", "The focus is on rank 1 of 2."),
        ("watch total", "watchpoint 5"),
        ("disable 5", ""),
        ("run", "Watchpoint 4 is deleted"),
        ("print round", "[1] 2\n"),
        ("focus where round > 2", "false in ranks 0-1"),
        ("focus all", ""),
        ("info break", "5    hw watchpoint  keep n   1 "),
        (
            "continue",
            &*format!("Breakpoint 3: ranks 0-1 at {}", at("after the reduction")),
        ),
        ("undisplay 1", ""),
        ("continue", "ranks 0-1 exited normally"),
        // Between two runs.
        ("info break", "already hit 2 times"),
        ("delete 2 3", "Deleted breakpoint 3."),
        ("break factorial", "at the next `run`"),
        ("run", "Breakpoint 6: ranks 0-1"),
        ("focus culprits", "Type `why` first"),
        ("kill", "ended by SIGKILL"),
    ];
    let batch = sandbox.debug_expecting(&steps, &MPI.job(2, "./app"));
    assert!(!batch.answers[3].contains("Restarting"), "{batch:?}");
    let again = &batch.answers[12];
    assert!(again.contains("Breakpoint 2: ranks 0-1"), "{again}");
    assert!(again.ends_with("1: /x round + 10 = [1] 0xc\n"), "{again}");
    assert!(!batch.answers[19].contains("1: /x"), "{batch:?}");
    assert_eq!(results(&batch.outcome.stdout).len(), 2, "{batch:?}");
    assert_eq!(sandbox.processes_named("app"), []);
}

#[test]
fn a_rebuilt_program_is_read_anew_and_ctrl_c_ends_a_breakpoints_loop() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "-O0");
    let job = MPI.job(1, "./app hold");
    let mut terminal = Terminal::start(&sandbox, &format!("whyhang debug {job}"));
    terminal.await_text(" stopped) ");
    terminal.say("break wants");
    for line in ["commands", "print *word", "continue"] {
        terminal.type_in(&format!("{line}\r"));
        terminal.await_text("\n");
        terminal.await_text(">");
    }
    terminal.say("end");
    terminal.type_in("run\r");
    terminal.await_text("'h'");
    terminal.await_text("'h'");
    terminal.type_in("\x03");
    terminal.await_text("1/1 stopped) ");

    terminal.say("delete");
    terminal.say("break square");
    sandbox.must("touch go; rm app");
    assert!(!terminal.say("run").contains("Breakpoint 2:"));
    sandbox.build(MPI, SOURCE, "-O0 -Dproduct=renamed");
    assert!(terminal.say("run").contains("Breakpoint 2: rank 0"));
    assert!(terminal.say("info locals").contains("renamed = "));
    terminal.type_in("quit\r");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn a_breakpoints_commands_run_in_its_ranks_and_can_be_saved_and_logged() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "-O0");
    let script = "break step if round % 8 == 1\r\ncommands\r\n silent\r\n p round\r\n c\r\nend\r\n\
                  focus 1\nbreak square if value == 5\ncommands\nprintf \"-%d\\n\", value\ncontinue\np 7\nend\n\
                  tbreak worker\ndisable $bpnum\nfocus all\nsave breakpoints saved\n";
    std::fs::write(sandbox.path("script"), script).unwrap();
    let (commands, job) = (
        "-x script -ex delete -ex 'source saved' -ex 'info break' -ex 'set logging file log' \
         -ex 'set logging enabled on' -ex run -ex 'set logging off' -ex 'echo unlogged'",
        MPI.job(2, "./app"),
    );
    let output = sandbox.must(&format!("whyhang debug --batch {commands} {job}"));
    assert!(
        output.contains("6    breakpoint     del  n   1 "),
        "{output}"
    );
    assert!(
        output.contains("breakpoint 4:\n  silent\n  p round\n"),
        "{output}"
    );
    assert_eq!(results(&output), results(&sandbox.must(&job)));

    let log = sandbox.must("cat log");
    assert!(
        log.starts_with("+run\n") && !log.contains("unlogged"),
        "{log}"
    );
    assert!(
        log.contains("Breakpoint 5: rank 1") && !log.contains("Breakpoint 4"),
        "{log}"
    );
    // Ranks that arrive far apart have a line each.
    let printed = |rank: char| {
        let values = log
            .lines()
            .filter_map(|line| line.strip_prefix('[')?.split_once("] "));
        Vec::from_iter(values.filter(|it| it.0.contains(rank)).map(|it| it.1))
    };
    assert_eq!(printed('0'), ["1", "9", "17"], "{log}");
    assert_eq!(printed('1'), ["1", "-5", "9", "17"], "{log}");
}

#[test]
fn a_joined_job_is_not_restarted_and_the_focus_follows_why() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "-O0");
    let mut job = sandbox.launch(MPI, 2, "./app hold");
    job.rank(1).stop();
    let steps = [
        ("run", "cannot start it again"),
        ("start", "cannot start it again"),
        ("why", "rank 1"),
        ("focus culprits", "The focus is on rank 1 of 2."),
    ];
    sandbox.debug_expecting(&steps, &format!("--attach {}", job.process()));
    job.rank(1).signal(nix::sys::signal::Signal::SIGCONT);
    sandbox.must("touch go");
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn arrays_are_plotted_and_numpy_reads_their_dumps() {
    let (sandbox, source) = (Sandbox::new(), "tests/programs/plotted.f90");
    sandbox.build(MPI, source, "-O0");
    let stop = format!("break plotted.f90:{}", line_of(source, "all is set"));
    let steps = [
        (&*stop, "Breakpoint 1"),
        ("run", "Breakpoint 1: ranks 0-1"),
        ("plot u(1, 2)", "[0]  12 █████\n[1] 112 ██████"),
        ("plot counts", "ranks 0-1\n25 ┤"),
        ("plot u", "&&&&NN&&"),
        ("plot u u.svg", "Wrote u.svg."),
        ("plot u(:, 1) > u.png", "Wrote u.png."),
        ("plot cube", "Take a slice"),
        ("plot u missing/u.png", "check the path"),
        ("dump u.npy u", "Wrote u.RANK.npy for ranks 0-1"),
        ("dump value ranks.npy rank", "int32, shape (2,)"),
        ("focus 0", ""),
        ("dump u(1:3:2, 2) row.npy", "float64, shape (2,)"),
        ("dump z.npy z", "complex64"),
        ("dump nothing.npy nothing", "nothing"),
        ("kill", ""),
    ];
    sandbox.debug_expecting(&steps, &MPI.job(2, "./app"));
    sandbox.build(MPI, SOURCE, "-O0");
    let steps = [
        ("break step", ""),
        ("run", "Breakpoint 1"),
        ("dump field.npy field", "shape (2000000,)"),
        ("kill", ""),
    ];
    sandbox.debug_expecting(&steps, &MPI.job(1, "./app"));
    let checks = "
import os, xml.dom.minidom
from numpy import arange, argwhere, isnan, load
assert (load('u.0.npy') == 10 * arange(4)[:, None] + arange(1, 4)).all()
assert argwhere(isnan(load('u.1.npy'))).tolist() == [[2, 2]]
assert load('ranks.npy').tolist() == [0, 1] and load('row.npy').tolist() == [12, 32]
assert load('z.npy').tolist() == [1 + 2j] * 2 and not os.path.exists('nothing.npy')
assert (load('field.npy') == arange(2000000)).all()
assert len(xml.dom.minidom.parse('u.svg').getElementsByTagName('image')) == 3
assert open('u.png', 'rb').read(4)[1:] == b'PNG'
";
    std::fs::write(sandbox.path("checks.py"), checks).unwrap();
    sandbox.must(&format!(
        "{} checks.py",
        cache("mpi4py/bin/python").display()
    ));
}

#[test]
#[ignore = "soak"]
fn a_job_on_other_hosts_is_restarted() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, SOURCE, "");
    let debug = "whyhang debug --batch -ex 'break step if round == 3' -ex run -ex run \
                 -ex continue -ex run -ex kill";
    for command in [
        format!(
            "{debug} {} ./app",
            Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"])
        ),
        format!("salloc -N2 -n4 {debug} srun --mpi=pmix ./app"),
    ] {
        let output = cluster.must(&command);
        assert_eq!(
            output.matches("Breakpoint 1: ranks 0-3").count(),
            3,
            "{output}"
        );
        assert_eq!(results(&output).len(), 4, "{output}");
    }
}

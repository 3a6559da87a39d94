//! The jobs whose queues every reader must get right.

use crate::RING;
use crate::support::*;

pub const QUEUES: &str = "tests/programs/queues.c";

pub const BASIC: [&str; 9] = [
    "0 receive 1 tag 5: 40",
    "0 receive 2 tag any: 0",
    "0 receive any tag 6: 48",
    "0 send 2 tag 11: 1048576",
    "0 unexpected 1 tag 8: 12",
    "1 send 2 tag 12: 4",
    "2 receive 0 tag 13: 8",
    "2 unexpected 0 tag 11: 1048576",
    "2 unexpected 1 tag 12: 4",
];

pub const ON_COMMUNICATORS: [&str; 10] = [
    "0 receive 0 tag 23: 4 on MPI_COMM_SELF",
    "0 receive 1 tag 22: 4 on copy",
    "0 receive 2 tag 20: 4 on half",
    "0 receive 3 tag 21: 4 on bridge",
    "0 unexpected 1 tag 22: 4",
    "1 receive 3 tag 20: 4 on half",
    "1 send 2 tag 24: 4 on bridge",
    "2 receive 0 tag 20: 4 on half",
    "2 unexpected 1 tag 24: 4 on bridge",
    "3 receive 1 tag 20: 4 on half",
];

type Check = fn(&Sandbox, &Job);

fn built(stack: MpiStack) -> Sandbox {
    let sandbox = Sandbox::new();
    // A call by pointer and then a tail call would hide the arguments of a probe.
    sandbox.build(stack.mpi, QUEUES, "-rdynamic -fno-optimize-sibling-calls");
    sandbox
}

pub fn run_basic(stack: MpiStack) {
    let sandbox = built(stack);
    let job = sandbox.launch(stack, 3, "./app basic");
    wildcards_and_unexpected_messages_inside_waitall(&sandbox, &job);
}

/// One sandbox serves them all, so the library is calibrated once.
pub fn run_all(stack: MpiStack) {
    let sandbox = built(stack);
    let cases: [(usize, &str, Check); 9] = [
        (3, "basic", wildcards_and_unexpected_messages_inside_waitall),
        (4, "communicators", assert_communicators),
        (2, "finished_requests", finished_requests_are_not_pending),
        (2, "threads", blocking_calls_under_thread_multiple),
        (2, "half_sent", a_transfer_under_way_is_paired),
        (2, "creating", a_rank_that_makes_a_communicator),
        (2, "probes", probes_are_shown),
        (2, "collective", collective_traffic_is_shown_apart),
        (2, "many 5000", a_flood_folds_to_one_line),
    ];
    for (size, mode, check) in cases {
        println!("case {mode}");
        check(
            &sandbox,
            &sandbox.launch(stack, size, &format!("./app {mode}")),
        );
        sandbox.end_all();
    }
    a_rank_in_mpi_init_has_no_queues_rather_than_empty_ones(&sandbox, stack);
}

#[track_caller]
pub fn await_messages(sandbox: &Sandbox, job: &Job, expected: &[&str]) -> Report {
    sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        Message::lines(&report.messages) == expected
    })
}

fn text_report(sandbox: &Sandbox, job: &Job, options: &str) -> String {
    sandbox.must(&format!(
        "whyhang attach --samples 1 {options} {}",
        job.process()
    ))
}

fn wildcards_and_unexpected_messages_inside_waitall(sandbox: &Sandbox, job: &Job) {
    let report = await_messages(sandbox, job, &BASIC);
    assert!(report.gaps.is_empty(), "{:?}", report.gaps);
    let text = text_report(sandbox, job, "--save s");
    assert!(text.contains("Messages: 7 unmatched"), "{text}");
    assert!(
        text.contains("Near miss: rank 0 waits for tag 5, but rank 1 sent tag 8"),
        "{text}"
    );
    let saved = Report::parse(&sandbox.must("whyhang report --format json s"));
    assert_eq!(Message::lines(&saved.messages), BASIC);
}

#[track_caller]
pub fn assert_communicators(sandbox: &Sandbox, job: &Job) {
    let report = await_messages(sandbox, job, &ON_COMMUNICATORS);
    let all = report.communicators.iter();
    let mut all: Vec<_> = all
        .map(|c| (&*c.name, c.size, &*c.group, c.remote_group.as_deref()))
        .collect();
    all.sort();
    let expected = [
        ("MPI_COMM_SELF", 1, "0", None),
        ("MPI_COMM_WORLD", 4, "0-3", None),
        ("bridge", 2, "0,2", Some("1,3")),
        ("copy", 4, "0-3", None),
        ("half", 2, "0,2", None),
        ("half", 2, "1,3", None),
    ];
    assert_eq!(all, expected);
    let text = text_report(sandbox, job, "");
    assert!(
        text.contains("rank 0 waits on copy, but rank 1 sent on MPI_COMM_WORLD"),
        "{text}"
    );
}

fn finished_requests_are_not_pending(sandbox: &Sandbox, job: &Job) {
    let pending = [
        "0 receive 1 tag 36: 4",
        "0 receive 1 tag 37: 4",
        "1 receive 0 tag 36: 4",
        "1 receive 0 tag 37: 4",
    ];
    await_messages(sandbox, job, &pending);
}

fn blocking_calls_under_thread_multiple(sandbox: &Sandbox, job: &Job) {
    let pending = [
        "0 receive 1 tag 50: 4",
        "0 send 1 tag 51: 4",
        "0 unexpected 1 tag 51: 4",
        "1 receive 0 tag 50: 4",
        "1 send 0 tag 51: 4",
        "1 unexpected 0 tag 51: 4",
    ];
    await_messages(sandbox, job, &pending);
}

fn a_transfer_under_way_is_paired(sandbox: &Sandbox, job: &Job) {
    let pending = [
        "0 send 1 tag 60: 524288",
        "1 receive 0 tag 60: 524288",
        "1 receive 0 tag 61: 4",
    ];
    await_messages(sandbox, job, &pending);
    let text = text_report(sandbox, job, "");
    assert!(
        text.contains("1 unmatched, 1 on the way") && !text.contains("Near miss"),
        "{text}"
    );
}

fn a_rank_that_makes_a_communicator(sandbox: &Sandbox, job: &Job) {
    sandbox.attach_until(job.process(), |report| report.is_in(0, "MPI_Comm_dup"));
    let pending = ["0 receive 1 tag 70: 4", "1 receive 0 tag 70: 4"];
    let report = await_messages(sandbox, job, &pending);
    assert!(report.gaps.is_empty(), "{:?}", report.gaps);
}

/// Only ob1 keeps them in a queue. Elsewhere they come from the calls' arguments.
fn probes_are_shown(sandbox: &Sandbox, job: &Job) {
    let report = await_messages(sandbox, job, &["0 probe 1 tag 40", "1 probe any tag 41"]);
    assert!(report.gaps.is_empty(), "{:?}", report.gaps);
}

fn collective_traffic_is_shown_apart(sandbox: &Sandbox, job: &Job) {
    let report = sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        let lines = Message::lines(&report.collective_traffic);
        let has = |start: &str| lines.iter().any(|line| line.starts_with(start));
        [
            "0 send 1",
            "0 unexpected 1",
            "1 receive 0",
            "1 unexpected 0",
        ]
        .into_iter()
        .all(has)
    });
    assert!(
        report.messages.is_empty() && report.gaps.is_empty(),
        "{report:?}"
    );
    let lines = Message::lines(&report.collective_traffic);
    assert!(lines.iter().all(|line| !line.contains(" on ")), "{lines:?}");
}

fn a_flood_folds_to_one_line(sandbox: &Sandbox, job: &Job) {
    sandbox.attach_until(job.process(), |report| report.messages.len() == 5002);
    let text = text_report(sandbox, job, "");
    assert!(
        text.contains("rank 0 receives from rank 1, 5,000 messages, tags 0 to 4999,"),
        "{text}"
    );
}

fn a_rank_in_mpi_init_has_no_queues_rather_than_empty_ones(sandbox: &Sandbox, stack: MpiStack) {
    sandbox.build(stack.mpi, RING, "");
    let job = sandbox.start(&format!("{} -n 1 ./app : -n 1 sleep 999", stack.launcher()));
    let report = sandbox.attach_until(job.process(), |report| report.is_in(0, "MPI_Init_thread"));
    let mut gaps = report.gaps.iter();
    let gap = gaps.find(|gap| gap.what == "queues" && gap.ranks == ranks("0"));
    assert!(
        gap.unwrap().why.contains("not past MPI_Init") && report.queues_read.is_empty(),
        "{report:?}"
    );
}

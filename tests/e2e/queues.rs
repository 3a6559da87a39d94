//! Message queues, through the real queue libraries.

use crate::RING;
use crate::support::*;

const QUEUES: &str = "tests/programs/queues.c";
const OPEN_MPI: [Mpi; 2] = [Mpi::OpenMpi4, Mpi::OpenMpi5];

const BASIC: [&str; 9] = [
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

const ON_COMMUNICATORS: [&str; 10] = [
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

fn launch(mpi: Mpi, size: usize, arguments: &str) -> (Sandbox, Job) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, QUEUES, "-rdynamic");
    let job = sandbox.launch(mpi, size, arguments);
    (sandbox, job)
}

#[track_caller]
fn await_messages(sandbox: &Sandbox, job: &Job, expected: &[&str]) -> Report {
    sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        Message::lines(&report.messages) == expected
    })
}

#[test]
fn sends_receives_wildcards_and_unexpected_messages_are_right_inside_waitall() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 3, "./app basic");
        assert!(await_messages(&sandbox, &job, &BASIC).gaps.is_empty());
        let text = sandbox.must(&format!(
            "whyhang attach --samples 1 --save s {}",
            job.process()
        ));
        assert!(text.contains("Messages: 7 unmatched"), "{text}");
        assert!(
            text.contains("Near miss: rank 0 waits for tag 5, but rank 1 sent tag 8"),
            "{text}"
        );
        let saved = Report::parse(&sandbox.must("whyhang report --format json s"));
        assert_eq!(Message::lines(&saved.messages), BASIC);
    }
}

#[track_caller]
fn assert_communicators(sandbox: &Sandbox, job: &Job) {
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
    let text = sandbox.must(&format!("whyhang attach --samples 1 {}", job.process()));
    assert!(
        text.contains("rank 0 waits on copy, but rank 1 sent on MPI_COMM_WORLD"),
        "{text}"
    );
}

#[test]
fn peers_are_world_ranks_on_split_duplicated_and_inter_communicators() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 4, "./app communicators");
        assert_communicators(&sandbox, &job);
    }
}

/// With a daemon for each of two loopback addresses, Open MPI 4 takes half of the ranks for remote,
/// and keeps only placeholders for them.
#[test]
fn peers_on_other_hosts_are_world_ranks() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, QUEUES, "-rdynamic");
    sandbox.must(
        r#"printf '%s\n' '#!/bin/sh' 'mkdir -p "$HOME/$1"; export TMPDIR=$HOME/$1; shift' \
             'exec sh -c "$*"' > here; chmod +x here"#,
    );
    let mut job = sandbox.start(&format!(
        "{} --mca plm_rsh_agent $PWD/here --mca btl self,tcp --mca rtc ^hwloc \
         -H 127.0.0.2:2,127.0.0.3:2 -n 4 ./app communicators",
        Mpi::OpenMpi4.launcher()
    ));
    job.await_ranks(4);
    let parents = [0, 3].map(|rank| job.rank(rank).stat().unwrap().ppid);
    assert_ne!(parents[0], parents[1]);
    assert_communicators(&sandbox, &job);
}

#[test]
fn complete_cancelled_and_inactive_requests_are_not_pending() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 2, "./app finished_requests");
        let pending = [
            "0 receive 1 tag 36: 4",
            "0 receive 1 tag 37: 4",
            "1 receive 0 tag 36: 4",
            "1 receive 0 tag 37: 4",
        ];
        await_messages(&sandbox, &job, &pending);
    }
}

#[test]
fn blocking_calls_are_pending_under_thread_multiple() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 2, "./app threads");
        let pending = [
            "0 receive 1 tag 50: 4",
            "0 send 1 tag 51: 4",
            "0 unexpected 1 tag 51: 4",
            "1 receive 0 tag 50: 4",
            "1 send 0 tag 51: 4",
            "1 unexpected 0 tag 51: 4",
        ];
        await_messages(&sandbox, &job, &pending);
    }
}

#[test]
fn a_transfer_under_way_is_paired_and_has_its_size() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 2, "./app half_sent");
        let pending = [
            "0 send 1 tag 60: 524288",
            "1 receive 0 tag 60: 524288",
            "1 receive 0 tag 61: 4",
        ];
        await_messages(&sandbox, &job, &pending);
        let text = sandbox.must(&format!("whyhang attach --samples 1 {}", job.process()));
        assert!(
            text.contains("1 unmatched, 1 on the way") && !text.contains("Near miss"),
            "{text}"
        );
    }
}

#[test]
fn a_rank_that_is_making_a_communicator_keeps_its_queues() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 2, "./app creating");
        sandbox.attach_until(job.process(), |report| report.is_in(0, "MPI_Comm_dup"));
        let report = await_messages(
            &sandbox,
            &job,
            &["0 receive 1 tag 70: 4", "1 receive 0 tag 70: 4"],
        );
        assert!(report.gaps.is_empty(), "{:?}", report.gaps);
    }
}

#[test]
fn a_rank_in_mpi_init_has_no_queues_rather_than_empty_ones() {
    for mpi in Mpi::WITH_QUEUES {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, RING, "");
        let job = sandbox.start(&format!("{} -n 1 ./app : -n 1 sleep 999", mpi.launcher()));
        let report =
            sandbox.attach_until(job.process(), |report| report.is_in(0, "MPI_Init_thread"));
        let gap = report
            .gaps
            .iter()
            .find(|gap| gap.what == "queues" && gap.ranks == ranks("0"));
        assert!(
            gap.unwrap().why.contains("not past MPI_Init") && report.queues_read.is_empty(),
            "{report:?}"
        );
    }
}

#[test]
fn probes_are_shown_or_are_a_gap() {
    for mpi in OPEN_MPI {
        let (sandbox, job) = launch(mpi, 2, "./app probes");
        await_messages(&sandbox, &job, &["0 probe 1 tag 40", "1 probe any tag 41"]);
    }
    let (sandbox, job) = launch(Mpi::MpichCh3, 2, "./app probes");
    let report = sandbox.attach_until(job.process(), |r| {
        r.is_in(0, "MPI_Probe") && r.is_in(1, "MPI_Mprobe")
    });
    report.assert_one_gap("queues", "0-1", "probe");
}

#[test]
fn collective_traffic_is_shown_apart_from_the_programs_messages() {
    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 2, "./app collective");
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
}

#[test]
fn a_ring_and_a_flood_each_fold_to_one_line() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 5, "./app");
    sandbox.attach_until(job.process(), |report| report.messages.len() == 5);
    let text = sandbox.must(&format!("whyhang attach {}", job.process()));
    assert!(
        text.contains(
            "\n  ranks 0-4 receive from the rank above, tag 7, 4 bytes, on MPI_COMM_WORLD\n\n"
        ),
        "{text}"
    );
    drop((job, sandbox));

    for mpi in Mpi::WITH_QUEUES {
        let (sandbox, job) = launch(mpi, 2, "./app many 5000");
        sandbox.attach_until(job.process(), |report| report.messages.len() == 5002);
        let text = sandbox.must(&format!("whyhang attach --samples 1 {}", job.process()));
        assert!(
            text.contains("rank 0 receives from rank 1, 5,000 messages, tags 0 to 4999,"),
            "{text}"
        );
    }
}

#[test]
fn an_unknown_ob1_layout_is_a_gap_and_the_librarys_part_still_comes() {
    for mpi in OPEN_MPI {
        let (sandbox, job) = launch(mpi, 3, "./app other_layout");
        let from_library: Vec<_> = BASIC
            .into_iter()
            .filter(|line| !line.contains("unexpected"))
            .collect();
        await_messages(&sandbox, &job, &from_library).assert_one_gap("queues", "0-2", "layout");
    }
}

#[test]
fn queues_that_cannot_be_read_are_a_gap_and_never_empty() {
    for (mpi, options, words) in [
        (Mpi::Mpich, "", "without a queue library"),
        (
            Mpi::OpenMpi4,
            "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=self,sm",
            "pml ucx",
        ),
        (
            Mpi::OpenMpi4,
            "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include tcp\\;ofi_rxm -x FI_TCP_IFACE=lo",
            "pml cm",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, RING, "");
        let job = sandbox.launch(mpi, 2, &format!("{options} ./app"));
        let report =
            sandbox.attach_until(job.process(), |report| report.ranks_in("MPI_Recv") == "0-1");
        report.assert_one_gap("queues", "0-1", words);
        assert_eq!((&*report.queues_read, report.messages.len()), ("", 0));
    }
}

#[test]
fn types_are_compiled_once_and_missing_types_are_a_gap() {
    let (sandbox, job) = launch(Mpi::OpenMpi4, 3, "./app basic");
    let without_compiler = || {
        let attach = format!(
            "PATH=/none {} attach --format json {}",
            sandbox.program,
            job.process()
        );
        Report::parse(&sandbox.must(&attach))
    };
    without_compiler().assert_one_gap("queues", "0-2", "the C compiler cc does not run");
    await_messages(&sandbox, &job, &BASIC);
    assert_eq!(Message::lines(&without_compiler().messages), BASIC);

    sandbox.must("for cached in .cache/whyhang/types/*; do echo damaged > $cached; done");
    assert_eq!(
        Message::lines(&sandbox.attach(job.process()).messages),
        BASIC
    );
}

#[test]
fn an_ordinary_user_reads_queues_and_so_does_root_for_that_user() {
    let sandbox = Sandbox::ordinary_user();
    sandbox.build(Mpi::OpenMpi4, QUEUES, "-rdynamic");
    await_messages(
        &sandbox,
        &sandbox.launch(Mpi::OpenMpi4, 3, "./app basic"),
        &BASIC,
    );
    if can_use_root() {
        let job = sandbox.launch(Mpi::OpenMpi4, 3, "./app undumpable");
        eventually(|| {
            let lines = Message::lines(&sandbox.attach_as_root(&job).messages);
            if lines == BASIC {
                Ok(())
            } else {
                Err(format!("{lines:?}"))
            }
        });
    }
}

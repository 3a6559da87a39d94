//! Reporting from the dumps of PyTorch's flight recorder. Those in the folder of this name are of
//! `training.py dumped`, from PyTorch 2.13.

use std::fs;

use crate::support::*;

fn with_dumps() -> Sandbox {
    let (sandbox, dumps) = (Sandbox::new(), repository("tests/fast/flight_recorder"));
    sandbox.must(&format!("cp '{}'/* .", dumps.display()));
    sandbox
}

fn report(sandbox: &Sandbox, files: &str) -> Report {
    Report::parse(&sandbox.must(&format!("whyhang report --format json {files}")))
}

#[test]
fn dumps_in_either_form_give_the_first_collective_that_differs() {
    let sandbox = with_dumps();
    for (files, has_lines) in [("trace_?", true), ("*.json", false), (".", true)] {
        let report = report(&sandbox, files);
        assert_eq!((&*report.verdict, report.size), ("stalled", 3));
        assert_eq!(report.blame(), ("collective-mismatch", "1"));
        let summary = &report.findings[0].summary;
        assert!(
            summary.starts_with("rank 1 skipped all_reduce"),
            "{summary}"
        );
        assert!(summary.ends_with("as collective 4"), "{summary}");
        assert_eq!(summary.contains("at training.py:"), has_lines);
    }
}

#[test]
fn a_rank_without_a_dump_is_not_cleared() {
    let report = report(&with_dumps(), "trace_0 trace_2");
    assert_eq!(report.blame(), ("unreadable", "1"));
    report.assert_one_gap("collectives", "1", "no flight-recorder dump");
}

#[test]
fn a_pickle_that_would_run_code_or_fill_memory_is_only_a_gap() {
    let sandbox = with_dumps();
    let start = b"\x80\x02}X\x09\0\0\0pg_config}sX\x07\0\0\0entries]";
    let command = b"cos\nsystem\nX\x09\0\0\0touch ran\x85R".to_vec();
    let cycle = b"]q\x01h\x01a".to_vec();
    let wider = [&b"q\x01("[..], &b"h\x01".repeat(100), b"t\x86"].concat();
    let bomb = [b"N".to_vec(), wider.repeat(6)].concat();
    for entry in [command, cycle, bomb] {
        fs::write(
            sandbox.path("trace_1"),
            [&start[..], &entry, b"as."].concat(),
        )
        .unwrap();
        report(&sandbox, "trace_?").assert_one_gap("collectives", "1", "damaged");
    }
    assert!(!sandbox.path("ran").exists());
    (sandbox.run("whyhang report trace_1")).assert_refused(&["no dump could be read"]);
    (sandbox.run("cp trace_0 trace; whyhang report trace")).assert_refused(&["its rank"]);
    (sandbox.run("touch notes; whyhang report trace_0 notes")).assert_refused(&["only the dumps"]);
}

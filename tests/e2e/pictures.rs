//! The formats that other programs draw, the choice of a format, and `--diff`.

#[path = "../../aggregator/tests/pictures/graphviz.rs"]
mod graphviz;
#[path = "../../aggregator/tests/pictures/jobs.rs"]
mod jobs;
mod layout;
mod page;
mod reading;

use serde_json::{Value, json};
use whyhang_model::{Snapshot, file};

use self::graphviz::{call_of, drawn, label};
use crate::support::*;

const STEPPER: &str = "tests/programs/stepper.c";

fn save(sandbox: &Sandbox, name: &str, snapshot: &Snapshot) {
    std::fs::write(sandbox.path(name), file::encode(snapshot).unwrap()).unwrap();
}

#[test]
fn a_live_job_is_drawn_in_each_format_and_its_move_is_seen() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, STEPPER, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 4, "./app");
    let look = format!("{} --samples 2 --interval 0.02", job.process());
    let settle = |name: &str, mark: &str| {
        sandbox.attach_until(format!("{look} --save {name}"), |report| {
            let line = report.frames(1).first().and_then(|frame| frame.line);
            report.verdict == "stalled"
                && report.ranks_in("MPI_Barrier") == "0,2-3"
                && line == Some(line_of(STEPPER, mark))
        })
    };
    settle("first", "@before");
    sandbox.must("touch go");
    settle("second", "@after");

    let dot = sandbox.run(&format!("whyhang attach {look} --format dot"));
    assert_eq!((dot.status, &*dot.stderr), (Some(0), ""));
    let graph = drawn(&dot.stdout);
    drop(job);
    assert_eq!(
        (&graph["name"], &graph["type"]),
        (&json!("G"), &json!("stat_4_2"))
    );
    assert_eq!(label(&graph["objects"][0]), ["/"]);
    let (_, edge) = call_of(&graph, "MPI_Barrier");
    assert_eq!(label(edge), ["3:[0,2-3]"]);
    assert_eq!(
        [&edge["bv"], &edge["count"], &edge["rep"]],
        ["[0,2-3]", "3", "0"]
    );
    let (main, line) = (call_of(&graph, "main").0, line_of(STEPPER, "@after"));
    assert_eq!(label(main), ["main", &format!("stepper.c:{line}")]);
    assert_eq!(
        [&main["line"], &main["module"], &main["offset"]],
        [&line.to_string(), "app", "(null)"]
    );
    assert!(main["source"].as_str().unwrap().ends_with("/stepper.c"));

    for (options, start) in [
        ("a.html", "<!DOCTYPE html>"),
        ("a.HtM", "<!DOCTYPE html>"),
        ("a.DOT", "digraph G"),
        ("a.gv", "digraph G"),
        ("a.folded", "main;MPI_Barrier 3\nmain;MPI_Recv 1\n"),
        ("a.Json", "{"),
        ("a.log", "Stalled: "),
        ("html", "Stalled: "),
        ("a.html --format text", "Stalled: "),
        ("a.json --format DOT", "digraph G"),
    ] {
        let name = options.split(' ').next().unwrap();
        let text = sandbox.must(&format!(
            "whyhang report second --output {options} && cat {name}"
        ));
        assert!(text.starts_with(start), "{options}: {text}");
    }

    let text = sandbox.must("whyhang report first --diff second");
    assert!(
        text.starts_with("Rank 1 moved, and ranks 0,2-3 did not."),
        "{text}"
    );
    assert!(
        text.contains(&format!("now in MPI_Recv at stepper.c:{line} (main)")),
        "{text}"
    );
    let json = sandbox.must("whyhang report first --diff second --output d.json && cat d.json");
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!([&json["moved"], &json["unmoved"]], ["1", "0,2-3"]);
    assert_eq!(
        json["changes"][0]["before"]["line"],
        line_of(STEPPER, "@before")
    );
    for options in ["--format folded", "--output d.html"] {
        let outcome = sandbox.run(&format!("whyhang report first --diff second {options}"));
        outcome.assert_refused(&["only text or JSON"]);
    }
    assert!(!sandbox.path("d.html").exists());
}

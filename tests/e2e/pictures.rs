//! The formats that other programs draw, the choice of a format, and `--diff`.

#[path = "../../aggregator/tests/pictures/jobs.rs"]
mod jobs;
mod page;

use serde_json::{Value, json};
use whyhang_model::{Snapshot, file, printable};

use crate::support::*;

const STEPPER: &str = "tests/programs/stepper.c";

fn save(sandbox: &Sandbox, name: &str, snapshot: &Snapshot) {
    std::fs::write(sandbox.path(name), file::encode(snapshot).unwrap()).unwrap();
}

/// The graph as Graphviz has laid it out, without a warning.
#[track_caller]
fn drawn(sandbox: &Sandbox, command: &str) -> Value {
    let outcome = sandbox.run(&format!("set -o pipefail; {command} | dot -Tjson"));
    assert_eq!((outcome.status, &*outcome.stderr), (Some(0), ""));
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// The lines of a node's or an edge's label, as they are drawn.
fn label(object: &Value) -> Vec<&str> {
    let operations = object["_ldraw_"].as_array().unwrap().iter();
    operations
        .filter_map(|operation| operation["text"].as_str())
        .collect()
}

/// The node of `function`, and the edge that leads to it.
#[track_caller]
fn call_of<'a>(graph: &'a Value, function: &str) -> (&'a Value, &'a Value) {
    let [nodes, edges] = ["objects", "edges"].map(|name| graph[name].as_array().unwrap());
    let node = nodes
        .iter()
        .find(|node| node["function"] == function)
        .unwrap();
    (
        node,
        edges
            .iter()
            .find(|edge| edge["head"] == node["_gvid"])
            .unwrap(),
    )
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

    let graph = drawn(&sandbox, &format!("whyhang attach {look} --format dot"));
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

#[test]
fn graphviz_draws_hostile_names_as_text_and_reads_long_sets_of_ranks() {
    let sandbox = Sandbox::new();
    save(&sandbox, "hostile", &jobs::hostile());
    let graph = drawn(&sandbox, "whyhang report hostile --format dot");
    let nodes = graph["objects"].as_array().unwrap();
    for (_, name) in jobs::HOSTILE {
        assert!(
            nodes.iter().any(|node| label(node)[0] == printable(name)),
            "{name:?}"
        );
    }
    assert_eq!(label(call_of(&graph, "barrier").1), ["1:[2]"]);

    let mut strided = jobs::small(jobs::generated::Fault::Straggler, false, 2);
    for (ranks, parity) in (strided.threads.iter_mut())
        .filter(|((t, _), _)| t.is_main)
        .map(|(_, ranks)| ranks)
        .zip(0..)
    {
        *ranks = (parity..20_000)
            .step_by(2)
            .map(whyhang_model::Rank)
            .collect();
    }
    strided.size = 20_000;
    save(&sandbox, "strided", &strided);
    let graph = drawn(&sandbox, "whyhang report strided --format dot");
    let (_, edge) = call_of(&graph, "MPI_Allreduce");
    assert_eq!(label(edge), ["10000:[0,2,4,6,…,19998]"]);
    assert_eq!(
        ranks(edge["bv"].as_str().unwrap().trim_matches(['[', ']'])).len(),
        10_000
    );
}

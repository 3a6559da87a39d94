//! Reading a graph as Graphviz has laid it out. The end-to-end tests use this too.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

/// Asserts that Graphviz gives no warning.
#[track_caller]
pub fn drawn(source: &str) -> Value {
    let mut dot = Command::new("dot");
    dot.arg("-Tjson")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut dot = dot.spawn().expect("Graphviz is installed");
    let mut input = dot.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(source.as_bytes()).unwrap());
        dot.wait_with_output().unwrap()
    });
    assert_eq!(
        (
            output.status.code(),
            &*String::from_utf8_lossy(&output.stderr)
        ),
        (Some(0), "")
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The lines of a node's or an edge's label, as they are drawn.
pub fn label(object: &Value) -> Vec<&str> {
    let operations = object["_ldraw_"].as_array().unwrap().iter();
    operations
        .filter_map(|operation| operation["text"].as_str())
        .collect()
}

/// The node of `function`, and the edge that leads to it.
#[track_caller]
pub fn call_of<'a>(graph: &'a Value, function: &str) -> (&'a Value, &'a Value) {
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

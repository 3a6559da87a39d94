//! `whyhang dap`, on requests that start no MPI job.

use serde_json::json;

use crate::support::editor::Editor;
use crate::support::*;

#[test]
fn each_wrong_request_gets_an_error_response_and_the_adapter_goes_on() {
    let sandbox = Sandbox::new();
    let mut editor = Editor::start(&sandbox);
    assert_eq!(editor.request("threads", json!({}))["success"], false);
    editor.must("initialize", json!({"adapterID": "whyhang"}));
    for body in ["", "{", "[]", r#"{"seq": 9, "type": "request"}"#] {
        editor.send(body);
        assert_eq!(editor.response()["success"], false, "{body}");
    }
    for (command, arguments, words) in [
        ("initialize", json!({}), "only once"),
        ("frobnicate", json!({}), "`frobnicate`"),
        ("launch", json!({"program": "./app"}), "\"command\""),
        (
            "launch",
            json!({"command": ["true"], "cwd": "nowhere"}),
            "\"cwd\"",
        ),
        ("launch", json!({"command": ["./nothing"]}), "./nothing"),
        ("launch", json!("mpirun"), "arguments of `launch`"),
        ("attach", json!({"pid": "me"}), "not a process id"),
        ("stackTrace", json!({}), "threadId"),
        ("stackTrace", json!({"threadId": 1}), "no job"),
        (
            "variables",
            json!({"variablesReference": -1}),
            "`variables`",
        ),
        ("setBreakpoints", json!({"source": {}}), "`path`"),
        (
            "evaluate",
            json!({"expression": "next", "context": "repl"}),
            "No rank",
        ),
        ("restart", json!(null), "has not started"),
    ] {
        let response = editor.request(command, arguments);
        assert_eq!(response["success"], false, "{response}");
        assert!(
            response["message"].as_str().unwrap().contains(words),
            "{response}"
        );
    }
    assert_eq!(editor.must("threads", json!(null)), json!({"threads": []}));
    assert_eq!(editor.leave(), Some(0));
}

#[test]
fn a_job_neither_reads_nor_writes_the_protocols_streams() {
    let sandbox = Sandbox::new();
    let mut editor = Editor::start(&sandbox);
    editor.must("initialize", json!({"adapterID": "whyhang"}));
    // An editor may wait for this before it launches.
    editor.event("initialized");
    let script = "cat; printf \"Content-Length: $LENGTH\"";
    let launch = json!({"command": ["sh", "-c", script], "env": {"LENGTH": 5}});
    let response = editor.request("launch", launch);
    assert!(
        response["message"].as_str().unwrap().contains("job ended"),
        "{response}"
    );
    let output = json!({"category": "stdout", "output": "Content-Length: 5"});
    assert_eq!(editor.event("output"), output);
    editor.must("disconnect", json!(null));
    assert_eq!(editor.leave(), Some(0));
}

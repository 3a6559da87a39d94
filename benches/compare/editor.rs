use serde_json::json;

use crate::debug::tools_use;
use crate::measure::{Goal, cpu, medians, row};
use crate::support::editor::Editor;
use crate::support::*;

/// From `continue` to a breakpoint's stop, and all that an editor then asks for.
fn stop(editor: &mut Editor) {
    editor.must("continue", json!({"threadId": 1}));
    let thread = editor.event("stopped");
    let threads = editor.must("threads", json!({}));
    assert_eq!(threads["threads"][0]["name"], "ranks 0-63", "{threads}");
    let stack = editor.must("stackTrace", thread);
    let scopes = editor.must("scopes", json!({"frameId": stack["stackFrames"][0]["id"]}));
    let locals = editor.must("variables", scopes["scopes"][0].clone());
    assert_eq!(locals["variables"][0]["name"], "word", "{locals}");
}

pub fn stop_beside_attach() {
    println!("\nA stop in an editor at 64 ranks");
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, "tests/programs/debugged.c", "-O0");
    let job = sandbox.launch(Mpi::OpenMpi4, 64, "nice -n 19 ./app hold");
    let attach = format!("{} attach --samples 1 {}", sandbox.program, job.process());
    let [attach, first, later] = medians(|| {
        let attach = cpu(&attach).1;
        let mut editor = Editor::start(&sandbox);
        editor.must("initialize", json!({"adapterID": "whyhang"}));
        editor.must("attach", json!({"pid": job.process().0}));
        let breakpoints = json!({"breakpoints": [{"name": "wants"}]});
        editor.must("setFunctionBreakpoints", breakpoints);
        editor.must("configurationDone", json!({}));
        editor.event("stopped");
        let [first, later] = [(); 2].map(|()| {
            let before = tools_use(&sandbox).0;
            stop(&mut editor);
            tools_use(&sandbox).0 - before
        });
        editor.leave();
        [attach, first, later]
    });
    row("CPU: attach --samples 1", attach * 1e3, "ms", Goal::None);
    for (name, seconds) in [("the first stop", first), ("the next stop", later)] {
        row(&format!("CPU: {name}"), seconds * 1e3, "ms", Goal::None);
        let ratio = seconds / attach;
        row(
            &format!("CPU: {name} / attach"),
            ratio,
            "x",
            Goal::AtMost(1.0),
        );
    }
}

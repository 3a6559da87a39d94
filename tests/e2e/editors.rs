//! `whyhang dap`, under Microsoft's test client. The sessions are in `tests/editors/`.

mod vscode;

use crate::debug::{SOURCE, results};
use crate::support::*;

#[track_caller]
fn session(sandbox: &Sandbox, name: &str, arguments: impl std::fmt::Display) {
    let (modules, script) = (
        cache("dap-client/node_modules"),
        repository("tests/editors/sessions.js"),
    );
    sandbox.must(&format!(
        "NODE_PATH={} node {} {name} {arguments}",
        modules.display(),
        script.display()
    ));
}

#[test]
fn an_editor_breaks_steps_inspects_and_restarts() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, SOURCE, "-O0");
    session(&sandbox, "stepping", mpi.job(3, "./app fails"));
}

#[test]
fn a_deadlock_stops_at_the_culprits_line() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, "examples/c/collective_mismatch.c", "");
    session(&sandbox, "deadlock", mpi.job(4, "./app"));
    assert_eq!(sandbox.processes_named("app"), []);
}

#[test]
fn a_job_finishes_although_its_adapter_is_killed() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "-O0");
    session(&sandbox, "dying", mpi.job(2, "./app hold"));
    let output = sandbox.must("cat whyhang-*.out");
    assert_eq!(results(&output), ["result 0 7101", "result 1 7101"]);
    eventually(|| match sandbox.processes()[..] {
        [] => Ok(()),
        ref left => Err(format!("{left:?} still run")),
    });
}

#[test]
fn a_joined_job_finishes_after_the_editor_has_disconnected() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "-O0");
    let mut job = sandbox.launch(mpi, 2, "./app hold");
    session(&sandbox, "joining", job.process());
    assert_eq!(
        results(&job.finish().stdout),
        ["result 0 7101", "result 1 7101"]
    );
}

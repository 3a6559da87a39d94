//! The interpreters that `scripts/setup-python` installs, and py-spy as the oracle.

use serde::Deserialize;

use super::{Job, Process, Sandbox, cache};

/// Stripped, and with mpi4py for Open MPI 4.
pub const DEBIAN: &str = "/usr/bin/python3";

pub fn conda(version: &str) -> String {
    let path = cache(&format!("python/{version}/bin/python3"));
    path.display().to_string()
}

/// One of each supported release, oldest first, and then Debian's.
pub fn releases() -> Vec<String> {
    let all = (9..=14).map(|minor| conda(&format!("3.{minor}")));
    all.chain([DEBIAN.to_owned()]).collect()
}

/// Processes without MPI. `attach` numbers them in this order.
pub struct Processes(pub Vec<Job>);

impl Processes {
    pub fn start(sandbox: &Sandbox, commands: impl IntoIterator<Item = String>) -> Self {
        let mut jobs = Vec::from_iter(commands.into_iter().map(|line| sandbox.start(&line)));
        jobs.iter_mut().for_each(|job| job.await_ranks(1));
        Self(jobs)
    }

    /// The option that names them.
    pub fn pids(&self) -> String {
        let pids = Vec::from_iter(self.0.iter().map(|job| job.rank(0).to_string()));
        format!("--pids {}", pids.join(","))
    }
}

#[derive(Debug, Deserialize)]
pub struct SpiedThread {
    pub owns_gil: bool,
    /// Innermost first.
    pub frames: Vec<SpiedFrame>,
}

#[derive(Debug, Deserialize)]
pub struct SpiedFrame {
    pub name: String,
    pub filename: String,
    pub line: u32,
}

pub fn py_spy() -> String {
    cache("py-spy/bin/py-spy").display().to_string()
}

pub fn spy_on(sandbox: &Sandbox, process: Process) -> Vec<SpiedThread> {
    let json = sandbox.must(&format!("{} dump --json --pid {process}", py_spy()));
    serde_json::from_str(&json).unwrap()
}

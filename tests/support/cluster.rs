use std::fs;

use super::prompt::Terminal;
use super::{
    Job, Mpi, MpiStack, Outcome, Process, Report, Sandbox, cache, can_use_root, eventually,
    repository,
};

/// The hosts of `tests/cluster/up`. Commands run as an ordinary user on `login`, unless they begin
/// with `USER@HOST: `. The sandbox's folder is that user's home.
pub struct Cluster {
    pub sandbox: Sandbox,
    init: Process,
    _up: Job,
}

impl Cluster {
    /// With Slurm. None without root.
    pub fn up() -> Option<Self> {
        Self::with_scheduler("slurm")
    }

    /// `scheduler` is `slurm`, `gridengine` or `none`.
    pub fn with_scheduler(scheduler: &str) -> Option<Self> {
        Self::with(scheduler, 4)
    }

    /// With Slurm, and at most 250 hosts.
    pub fn with_hosts(count: usize) -> Option<Self> {
        Self::with("slurm", count)
    }

    fn with(scheduler: &str, count: usize) -> Option<Self> {
        let sandbox = can_use_root().then(Sandbox::new)?;
        sandbox.must(&format!(
            "mkdir bin && strip -o bin/whyhang {}",
            sandbox.program
        ));
        let script = repository("tests/cluster/up");
        let (cache, home) = (cache(""), sandbox.path(""));
        let mut up = sandbox.start(&format!(
            "{} {} {} {scheduler} {count}",
            script.display(),
            cache.display(),
            home.display()
        ));
        up.await_line("up");
        let init = sandbox.must(&format!("pgrep -P {}", up.process()));
        let init = Process(init.trim().parse().unwrap());
        Some(Self {
            sandbox,
            init,
            _up: up,
        })
    }

    fn command(&self, script: &str) -> String {
        let placed = script
            .split_once(": ")
            .filter(|(place, _)| place.contains('@') && !place.contains(' '));
        let (place, script) = placed.unwrap_or(("scientist@login", script));
        let script = script.replace('\'', r"'\''");
        format!(
            "nsenter --all --target {} /run/cluster/on {place} '{script}'",
            self.init
        )
    }

    pub fn run(&self, script: &str) -> Outcome {
        self.sandbox.run(&self.command(script))
    }

    #[track_caller]
    pub fn must(&self, script: &str) -> String {
        self.sandbox.must(&self.command(script)).trim().to_owned()
    }

    pub fn start(&self, script: &str) -> Job {
        self.sandbox.start(&self.command(script))
    }

    pub fn terminal(&self, script: &str) -> Terminal {
        Terminal::start(&self.sandbox, &self.command(script))
    }

    /// Starts a command at the lowest priority, and gives its pid on its host.
    pub fn spawn(&self, command: &str) -> (Job, u32) {
        self.spawn_unniced(&format!("nice -n 19 {command}"))
    }

    /// For whyhang itself, which spinning ranks would starve at the lowest priority.
    pub fn spawn_unniced(&self, command: &str) -> (Job, u32) {
        let mut job = self.start(&format!("echo pid $$; exec {command}"));
        let pid = job.await_line("pid ").parse().unwrap();
        (job, pid)
    }

    /// Waits until `size` ranks are ready.
    pub fn launch(&self, size: usize, command: &str) -> (Job, u32) {
        let (mut job, pid) = self.spawn(command);
        job.await_ranks(size);
        (job, pid)
    }

    /// Submits a batch script, waits until `size` ranks are ready, and gives the job's id.
    pub fn submit(&self, options: &str, size: usize, script: &str) -> String {
        self.write(
            "batch",
            &format!("#!/bin/bash\nrenice -n 19 $$\n{script}\n"),
        );
        let id = self.must(&format!("sbatch --parsable {options} batch"));
        self.await_output(&format!("grep -c ^ready slurm-{id}.out"), &size.to_string());
        id
    }

    /// An executable file in the shared home.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.sandbox.path(name), text).unwrap();
        self.sandbox.must(&format!("chmod 755 {name}"));
    }

    #[track_caller]
    pub fn await_output(&self, script: &str, expected: &str) {
        eventually(|| {
            let outcome = self.run(script);
            (outcome.stdout.trim() == expected)
                .then_some(())
                .ok_or(format!("{script}: {outcome:?}"))
        });
    }

    /// Runs an `attach` until the job has settled.
    #[track_caller]
    pub fn report_until(&self, attach: &str, settled: impl Fn(&Report) -> bool) -> Report {
        eventually(|| {
            let outcome = self.run(&format!("{attach} --format json --interval 0.02"));
            assert_eq!(
                (outcome.status, outcome.complaints()),
                (Some(0), vec![]),
                "{attach}"
            );
            Some(Report::parse(&outcome.stdout))
                .filter(&settled)
                .ok_or(outcome.stdout)
        })
    }

    /// The report on `ring.c` once all ranks that can be seen are in their receive.
    #[track_caller]
    pub fn ring_report(&self, attach: &str) -> Report {
        self.report_until(attach, |report| {
            let mut stacks = report.stacks.iter().filter(|stack| stack.main);
            report.verdict != "running"
                && stacks.all(|s| s.frames.last().unwrap().function == "MPI_Recv")
        })
    }

    /// No agent, starter, job step or temporary file of whyhang's is left on any host.
    #[track_caller]
    pub fn await_no_trace(&self) {
        let processes = "grep -alz ^WHYHANG_TOOL= /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r ps";
        let files = "for host in /run/cluster/{login,n?}.pid; do
            ls -A /proc/$(cat $host)/root/{tmp,dev/shm} . | grep -i 'whyhang[.-][[:alnum:]]*$'; done";
        let steps = "squeue --noheader --steps --format=%j | grep whyhang";
        self.await_output(&format!("root@master: {processes}; {files}; {steps}"), "");
    }

    /// srun, with the plugin that `mpi` needs.
    pub fn srun(mpi: Mpi) -> &'static str {
        match mpi.is_open_mpi() {
            true => "srun --mpi=pmix",
            false => "srun --mpi=pmi2",
        }
    }

    /// An mpirun for two ranks on each of `hosts`, up to the program.
    pub fn mpirun(mpi: impl Into<MpiStack>, hosts: &[&str]) -> String {
        let list = Vec::from_iter(hosts.iter().map(|host| format!("{host}:2"))).join(",");
        let launcher = mpi.into().launcher().replace("self,sm", "self,sm,tcp");
        format!("{launcher} -host {list} -n {}", 2 * hosts.len())
    }
}

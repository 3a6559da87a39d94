//! The emulated aarch64 machine of `tests/arm/`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use super::{DEADLINE, Job, Mpi, MpiStack, Outcome, Sandbox, cache, repository};

/// By the host's clock, which a busy host lets run much faster than the machine's.
const SLOW_DEADLINE: Duration = DEADLINE.saturating_mul(4);

/// The machines that earlier tests have left. They end with this process, which holds their input.
static IDLE: Mutex<Vec<Emulator>> = Mutex::new(Vec::new());

struct Emulator {
    boot: Child,
    state: PathBuf,
}

impl Emulator {
    fn boot() -> Self {
        let state = tempfile::Builder::new().prefix("whyhang-arm-").tempdir();
        let state = state.unwrap().keep();
        std::fs::create_dir(state.join("shared")).unwrap();
        let mut boot = Command::new(repository("tests/arm/boot"))
            .args([&state, &state.join("shared")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(boot.stdout.take().unwrap());
        let (sender, first_line) = crossbeam_channel::bounded(1);
        std::thread::spawn(move || sender.send(output.lines().next().and_then(Result::ok)));
        let emulator = Self { boot, state };
        let line = first_line.recv_timeout(SLOW_DEADLINE).ok().flatten();
        assert_eq!(line.as_deref(), Some("up"), "the machine did not boot");
        emulator
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.boot.wait();
    }
}

/// A `Sandbox` whose scripts run as root in an emulated aarch64 machine, which this test has to itself.
/// The machine has Debian's two MPI libraries.
pub struct ArmMachine {
    guest: Sandbox,
    /// It has the same folder at the same path, and runs scripts and `whyhang` on the host.
    pub host: Sandbox,
    emulator: Option<Emulator>,
}

impl Deref for ArmMachine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.guest
    }
}

impl ArmMachine {
    pub fn new() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        let emulator = idle.unwrap_or_else(Emulator::boot);
        let (state, shared) = (&emulator.state, emulator.state.join("shared"));
        let [host, guest] = Sandbox::on_host_and_in(state, &shared, SLOW_DEADLINE);
        Self {
            guest,
            host,
            emulator: Some(emulator),
        }
    }

    /// The machine's own files, on the host.
    pub fn root() -> PathBuf {
        cache("arm/root")
    }

    /// A command for the host, which runs its one argument in the machine.
    pub fn remote_shell(&self) -> String {
        let on = repository("tests/arm/on");
        format!("{} {}", on.display(), self.state().display())
    }

    /// Copies the machine's whyhang into the folder.
    pub fn install_program(&self, name: &str) {
        let program = self.state().join("tools/whyhang");
        (self.host).must(&format!(
            "ln {0} {name} || cp {0} {name}",
            program.display()
        ));
    }

    fn state(&self) -> &Path {
        &self.emulator.as_ref().unwrap().state
    }

    /// As `Sandbox::build`, with the host's cross compilers.
    #[track_caller]
    pub fn build(&self, mpi: Mpi, source: &str, flags: &str) {
        let (root, compile) = (Self::root(), repository("tests/arm/compile"));
        let prefix = format!("WHYHANG_ARM_ROOT={} {}", root.display(), compile.display());
        self.host.build_through(&prefix, mpi, source, flags);
    }

    #[track_caller]
    pub fn start(&self, script: &str) -> ArmJob {
        let command = self.command(&format!("echo started $$; exec {script}"));
        let mut job = Job::start(command, SLOW_DEADLINE);
        ArmJob {
            pid: job.await_line("started ").parse().unwrap(),
            job,
            ranks: BTreeMap::new(),
        }
    }

    /// Starts `size` ranks of `program`, and waits until each has said that it is ready.
    #[track_caller]
    pub fn launch(&self, mpi: Mpi, size: usize, program: &str) -> ArmJob {
        let mut job = self.start(&MpiStack::from(mpi).job(size, program));
        job.await_ranks(size);
        job
    }

    /// Stops a process with SIGSTOP, and waits until all its threads have stopped.
    #[track_caller]
    pub fn stop(&self, pid: u32) {
        self.must(&format!(
            "kill -STOP {pid} && while grep -q '^State:.[^T]' /proc/{pid}/task/*/status; do sleep 0.01; done"
        ));
    }

    /// Ends every process in the machine, and says whether that has worked.
    pub fn end_all(&self) -> bool {
        // Kernel threads and zombies have no executable.
        let script = "[ $HOSTNAME = arm ] && [ -e /opt/whyhang/serve ] || exit; kill -KILL -1
            for _ in {1..500}; do
              for p in /proc/[0-9]*; do
                [ -e $p/exe ] && [ $p != /proc/1 ] && [ $p != /proc/$$ ] && sleep 0.01 && continue 2
              done
              exec rm -rf /dev/shm/* /var/tmp/*
            done; false";
        self.run(script).status == Some(0)
    }
}

impl Drop for ArmMachine {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.end_all() {
            IDLE.lock().unwrap().extend(self.emulator.take());
        }
    }
}

/// A command in the background. Its pids are the machine's.
pub struct ArmJob {
    job: Job,
    pub pid: u32,
    /// From the lines `ready RANK PID`.
    pub ranks: BTreeMap<u32, u32>,
}

impl ArmJob {
    pub fn rank(&self, rank: u32) -> u32 {
        self.ranks[&rank]
    }

    pub fn type_in(&mut self, text: &str) {
        self.job.type_in(text);
    }

    pub fn close_input(&mut self) {
        self.job.close_input();
    }

    /// What follows `mark` in the next line of output that holds it.
    #[track_caller]
    pub fn await_line(&mut self, mark: &str) -> String {
        self.job.await_line(mark)
    }

    #[track_caller]
    pub fn await_ranks(&mut self, size: usize) {
        self.job.await_ranks(size);
        let ranks = self.job.ranks.iter();
        self.ranks = ranks.map(|(&rank, pid)| (rank, pid.0 as u32)).collect();
    }

    /// After a fatal signal, the status is 128 plus its number.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let mut outcome = self.job.finish();
        outcome.stdout = outcome.stdout.split_once('\n').unwrap().1.into();
        outcome
    }
}

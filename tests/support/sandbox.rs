use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{
    DEADLINE, Job, Mpi, MpiStack, Outcome, Process, Report, eventually_within, is_root, repository,
};

const NOBODY: u32 = 65534;
/// Every process that a sandbox starts inherits this, with the sandbox's folder as its value.
const TAG: &str = "WHYHANG_TEST_SANDBOX";

/// Held by every sandbox of an ordinary user.
static TURN: RwLock<()> = RwLock::new(());

/// A folder and a user. Dropping it ends whatever was started through it.
pub struct Sandbox {
    folder: Arc<TempDir>,
    /// The state folder of the emulated machine in which its scripts run.
    machine: Option<PathBuf>,
    deadline: Duration,
    user: Option<u32>,
    pub program: String,
    _turn: Box<dyn std::any::Any>,
}

impl Sandbox {
    pub fn new() -> Self {
        match is_root() {
            true => Self::with(None, Box::new(())),
            false => Self::ordinary_user(),
        }
    }

    /// Never root.
    pub fn ordinary_user() -> Self {
        let turn = TURN.read().unwrap_or_else(PoisonError::into_inner);
        Self::with(is_root().then_some(NOBODY), Box::new(turn))
    }

    /// Likewise, and no other test has jobs of that user meanwhile.
    pub fn only_user() -> Self {
        let turn = TURN.write().unwrap_or_else(PoisonError::into_inner);
        Self::with(is_root().then_some(NOBODY), Box::new(turn))
    }

    fn with(user: Option<u32>, turn: Box<dyn std::any::Any>) -> Self {
        Self::below(&std::env::temp_dir(), user, turn)
    }

    /// Two sandboxes with one folder below `shared`: one on the host, and one in `machine`.
    pub(super) fn on_host_and_in(machine: &Path, shared: &Path, deadline: Duration) -> [Self; 2] {
        let mut host = Self::below(shared, None, Box::new(()));
        host.deadline = deadline;
        let guest = Self {
            folder: host.folder.clone(),
            machine: Some(machine.into()),
            deadline,
            user: None,
            program: "/opt/whyhang/whyhang".into(),
            _turn: Box::new(()),
        };
        [host, guest]
    }

    fn below(parent: &Path, user: Option<u32>, turn: Box<dyn std::any::Any>) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("whyhang-")
            .tempdir_in(parent)
            .unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        chown(&folder, user, user).unwrap();
        let mut sandbox = Self {
            folder: Arc::new(folder),
            machine: None,
            deadline: DEADLINE,
            user,
            program: env!("CARGO_BIN_EXE_whyhang").to_owned(),
            _turn: turn,
        };
        if user.is_some() {
            // The build folder may be closed to that user. A file that this process wrote could
            // still be open in another test's child, and would then not start.
            let mut copy = Command::new("cp");
            copy.arg(&sandbox.program).arg(sandbox.path("whyhang"));
            assert!(copy.status().unwrap().success());
            sandbox.program = sandbox.path("whyhang").display().to_string();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `script` in the folder, under a deadline that holds even if the test is killed.
    /// `whyhang` in it is the program under test.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("timeout");
        let tools = Path::new(&self.program).parent().unwrap().display();
        command.args(["--kill-after=5", &(DEADLINE * 5).as_secs().to_string()]);
        match &self.machine {
            Some(machine) => command.arg(repository("tests/arm/on")).arg(machine),
            None => command.args(["bash", "-c"]),
        };
        command
            .arg(script)
            .current_dir(self.folder.path())
            .env(TAG, self.folder.path())
            .env(
                "PATH",
                format!("{tools}:{}", std::env::var("PATH").unwrap()),
            )
            .env_remove("XDG_CACHE_HOME")
            // With it, Python writes a line and its end apart, and the ranks' lines mix.
            .env_remove("PYTHONUNBUFFERED")
            .envs(["HOME", "TMPDIR"].map(|name| (name, self.folder.path())))
            // conda-forge's wrappers would look for its own compilers.
            .envs([("OMPI_CC", "gcc"), ("OMPI_CXX", "g++")])
            .envs([("MPICH_CC", "gcc"), ("MPICH_CXX", "g++")])
            .stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn run(&self, script: &str) -> Outcome {
        Outcome::from(self.command(script).output().unwrap())
    }

    #[track_caller]
    pub fn must(&self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.status, Some(0), "{script}\n{outcome:?}");
        outcome.stdout
    }

    /// Copies a source file and the fixtures' header in, and gives its name there.
    pub fn fetch(&self, source: &str) -> String {
        let name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
        for file in [source, "tests/programs/ready.h"] {
            // Unlike a fresh copy, this does not look edited to binaries that were built earlier.
            if !self.path(&name(file)).exists() {
                fs::copy(repository(file), self.path(&name(file))).unwrap();
                chown(self.path(&name(file)), self.user, self.user).unwrap();
            }
        }
        name(source)
    }

    /// Builds `source` as `./app`, at -O2 without frame pointers unless `flags` say otherwise.
    #[track_caller]
    pub fn build(&self, mpi: Mpi, source: &str, flags: &str) {
        self.build_through("", mpi, source, flags);
    }

    /// `prefix` stands before the compiler's wrapper.
    #[track_caller]
    pub(super) fn build_through(&self, prefix: &str, mpi: Mpi, source: &str, flags: &str) {
        let compiler = mpi.tool(match source.rsplit('.').next() {
            Some("cpp") => "mpicxx",
            Some("f90") => "mpif90",
            _ => "mpicc",
        });
        let name = self.fetch(source);
        self.must(&format!(
            "{prefix} {compiler} -O2 -g -fomit-frame-pointer -pthread -o app {name} {flags}"
        ));
    }

    pub fn start(&self, script: &str) -> Job {
        // A `Job` would take that machine's pids for the host's.
        assert!(self.machine.is_none(), "use `ArmMachine::start`");
        Job::start(self.command(&format!("exec {script}")), self.deadline)
    }

    /// Starts `size` ranks of `program`, and waits until each has said that it is ready.
    pub fn launch(&self, mpi: impl Into<MpiStack>, size: usize, program: &str) -> Job {
        let mut job = self.start(&mpi.into().job(size, program));
        job.await_ranks(size);
        job
    }

    /// Likewise, for a test in which each rank needs a turn between two samples.
    pub fn launch_unniced(&self, mpi: impl Into<MpiStack>, size: usize, program: &str) -> Job {
        let mut job = self.start(&format!("{} -n {size} {program}", mpi.into().launcher()));
        job.await_ranks(size);
        job
    }

    #[track_caller]
    pub fn attach(&self, arguments: impl std::fmt::Display) -> Report {
        Report::parse(&self.must(&format!("whyhang attach --format json {arguments}")))
    }

    /// Runs `job` under `whyhang run` until it ends, and gives the last report that was written.
    #[track_caller]
    pub fn run_watched(&self, options: &str, job: &str) -> (Outcome, Report) {
        let outcome = self.run(&format!(
            "whyhang run --timeout 60 --format json --output report.json {options} -- {job}"
        ));
        let json =
            fs::read_to_string(self.path("report.json")).unwrap_or_else(|_| panic!("{outcome:?}"));
        (outcome, Report::parse(&json))
    }

    /// Waits until `run` has written a JSON report to `file` for which `wanted` holds.
    #[track_caller]
    pub fn await_report(&self, file: &str, wanted: impl Fn(&Report) -> bool) -> Report {
        eventually_within(self.deadline / 2, || {
            let json = fs::read_to_string(self.path(file)).unwrap_or_default();
            let report = json.ends_with("\n}\n").then(|| Report::parse(&json));
            report.filter(&wanted).ok_or(format!("{file}: {json}"))
        })
    }

    pub fn attach_as_root(&self, job: &Job) -> Report {
        let mut command = self.command(&format!("whyhang attach --format json {}", job.process()));
        Report::parse(&Outcome::from(command.uid(0).gid(0).output().unwrap()).stdout)
    }

    /// Attaches until the job has settled: a rank says that it is ready just before it blocks.
    #[track_caller]
    pub fn attach_until(
        &self,
        arguments: impl std::fmt::Display,
        settled: impl Fn(&Report) -> bool,
    ) -> Report {
        eventually_within(self.deadline / 2, || {
            let outcome = self.run(&format!("whyhang attach --format json {arguments}"));
            let report = (outcome.status == Some(0)).then(|| Report::parse(&outcome.stdout));
            report
                .filter(&settled)
                .ok_or(outcome.stdout + &outcome.stderr)
        })
    }

    /// The living processes that were started through this sandbox.
    pub fn processes(&self) -> Vec<Process> {
        let all = procfs::process::all_processes().unwrap().flatten();
        let own = all.filter(|process| {
            let tasks = process.tasks().into_iter().flatten().flatten();
            // Any thread may have ended by now, even the first, and then has no environment.
            let environ = tasks
                .flat_map(|task| fs::read(format!("/proc/{}/environ", task.tid)))
                .find(|environ| !environ.is_empty())
                .unwrap_or_default();
            let tag = format!("{TAG}={}", self.folder.path().display());
            environ
                .split(|&byte| byte == 0)
                .any(|entry| entry == tag.as_bytes())
        });
        own.map(|process| Process(process.pid)).collect()
    }

    pub fn processes_named(&self, name: &str) -> Vec<Process> {
        let all = self.processes().into_iter();
        all.filter(|p| p.stat().is_some_and(|s| s.comm == name))
            .collect()
    }

    /// Ends whatever was started through it.
    pub fn end_all(&self) {
        for _ in 0..100 {
            let processes = self.processes();
            if processes.is_empty() {
                break;
            }
            // Killed ranks would leave their segments in /dev/shm.
            let maps = processes
                .iter()
                .flat_map(|p| fs::read_to_string(format!("/proc/{p}/maps")));
            let maps: String = maps.collect();
            processes.iter().for_each(|p| p.signal(Signal::SIGKILL));
            for file in maps
                .split_whitespace()
                .filter(|w| w.starts_with("/dev/shm/") && w.contains("_segment."))
            {
                let _ = fs::remove_file(file);
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end_all();
    }
}

//! Running commands under deadlines, so that no process and no file is left behind.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use tempfile::{NamedTempFile, TempDir};
use whyhang_agent::TOOL_VARIABLE;
use whyhang_cluster::process::descendants;
use whyhang_cluster::process::tool::tool;
use whyhang_target::cache::cache_folder;

/// For what should take a moment. Libraries on a parallel file system may take seconds to load.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than any deadline here.
pub const LIFETIME: Duration = Duration::from_secs(60);
/// How long a command has to clean up after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_COMPLAINT_CHARS: usize = 400;

/// With these, a launcher would use the hosts of an allocation. `tool` removes those of the
/// schedulers that whyhang knows.
const ELSEWHERE: [&str; 11] = [
    "PBS_",
    "LSB_",
    "LSF_",
    "LOADL_",
    "COBALT_",
    "FLUX_",
    "PE_HOSTFILE",
    "SGE_ROOT",
    "HYDRA_",
    "I_MPI_HYDRA_",
    "I_MPI_PMI",
];

pub struct Trials {
    /// This very program.
    pub program: PathBuf,
    folder: TempDir,
    /// It stands in for the user's cache, on the same file system.
    cache: Option<TempDir>,
    interruption: Arc<OnceLock<Signal>>,
}

/// Dropping it ends it, with all that it has started.
pub struct RunningTrial {
    child: Child,
    log: NamedTempFile,
}

pub struct TrialResult {
    /// How it ended, unless that was with success.
    pub failure: Option<String>,
    /// Both streams.
    pub output: String,
}

impl Trials {
    /// Call it before any thread is started.
    pub fn new() -> Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        signals.thread_block()?;
        let interruption = Arc::new(OnceLock::new());
        let noted = Arc::clone(&interruption);
        (thread::Builder::new().spawn(move || signals.wait().map(|signal| noted.set(signal))))
            .context("cannot start a thread; check `ulimit -u`")?;
        let scratch = |place: &Path| TempDir::with_prefix_in(".whyhang-", place);
        let folder = scratch(&env::temp_dir()).or_else(|_| scratch("/tmp".as_ref()));
        let near = |cache: PathBuf| scratch(cache.ancestors().find(|up| up.exists())?).ok();
        Ok(Self {
            program: env::current_exe().context("cannot find this program; is /proc mounted?")?,
            folder: folder.context("there is no temporary folder; set TMPDIR to one")?,
            cache: cache_folder().and_then(near),
            interruption,
        })
    }

    pub fn interruption(&self) -> Option<Signal> {
        self.interruption.get().copied()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = tool(program);
        // The searches for a job pass over tools.
        command.env_remove(TOOL_VARIABLE);
        // A trial's first words on standard error are taken for the cause of its failure.
        command.env_remove(crate::commands::diagnostics::LOG_VARIABLE);
        for (name, _) in env::vars_os() {
            let begins = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
            if ELSEWHERE.iter().any(begins) {
                command.env_remove(name);
            }
        }
        command.envs(self.cache.iter().map(|it| ("XDG_CACHE_HOME", it.path())));
        command.env("TMPDIR", self.folder.path());
        command
    }

    /// For a trial whose results in the cache are worth keeping.
    pub fn use_real_cache(command: &mut Command) {
        let base = cache_folder().and_then(|own| Some(own.parent()?.to_owned()));
        command.envs(base.map(|base| ("XDG_CACHE_HOME", base)));
    }

    pub fn start(&self, mut command: Command) -> io::Result<RunningTrial> {
        if self.interruption().is_some() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        // Unlike a pipe, a file cannot be held open by what the command leaves running.
        let log = NamedTempFile::new_in(&self.folder)?;
        let writer = File::options().append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?);
        let child = command.stderr(writer).spawn()?;
        Ok(RunningTrial { child, log })
    }

    /// Whether `is_done` came true in time.
    pub fn wait(&self, limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
        within(limit, || is_done() || self.interruption().is_some()) && is_done()
    }

    pub fn run(&self, command: Command, limit: Duration) -> TrialResult {
        let mut running = match self.start(command) {
            Ok(running) => running,
            Err(error) => {
                return TrialResult {
                    failure: Some(format!("it cannot be started: {error}")),
                    output: String::new(),
                };
            }
        };
        self.wait(limit, || running.has_ended());
        let failure = match running.child.try_wait() {
            Ok(Some(status)) => (!status.success()).then(|| format!("it ended with {status}")),
            _ => Some(format!("it did not answer within {} s", limit.as_secs())),
        };
        let output = running.output();
        TrialResult { failure, output }
    }

    /// A program's output, or its complaint.
    pub fn ask(&self, program: &Path, arguments: &[&str]) -> Result<String, String> {
        let mut command = self.command(program);
        command.args(arguments);
        self.run(command, SHORT_TIMEOUT).into_result()
    }
}

impl RunningTrial {
    pub fn pid(&self) -> whyhang_model::Pid {
        whyhang_model::Pid(self.child.id() as i32)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn output(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(&self.log)
            .and_then(|log| log.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for RunningTrial {
    fn drop(&mut self) {
        if self.has_ended() {
            return;
        }
        let (root, members) = (self.pid().0, descendants(self.pid().0));
        let is_alive = |member: &&Stat| {
            let now = Process::new(member.pid).and_then(|process| process.stat());
            now.is_ok_and(|now| now.starttime == member.starttime && now.state != 'Z')
        };
        let _ = kill(Pid::from_raw(root), Signal::SIGTERM);
        within(GRACE, || self.has_ended());
        for member in members.iter().filter(is_alive) {
            let _ = kill(Pid::from_raw(member.pid), Signal::SIGKILL);
        }
        within(GRACE, || {
            self.has_ended() && !members.iter().any(|it| is_alive(&it))
        });
    }
}

impl TrialResult {
    pub fn into_result(self) -> Result<String, String> {
        match self.failure {
            Some(_) => Err(self.complaint()),
            None => Ok(self.output),
        }
    }

    /// How it ended and its first words, without the rules that Open MPI draws around them.
    pub fn complaint(&self) -> String {
        let words = self.output.split_whitespace();
        let words = words.filter(|word| word.len() < 4 || word.contains(char::is_alphanumeric));
        let words = Vec::from_iter(words).join(" ");
        let words = match words.char_indices().nth(MAX_COMPLAINT_CHARS) {
            Some((end, _)) => format!("{}…", &words[..end]),
            None => words,
        };
        match (&self.failure, &words[..]) {
            (Some(failure), "") => failure.clone(),
            (Some(failure), words) => format!("{failure} ({words})"),
            (None, "") => "it said nothing".to_owned(),
            (None, words) => words.to_owned(),
        }
    }
}

fn within(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !is_done() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}

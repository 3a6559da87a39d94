//! Having the site's cuda-gdb write the core of a rank that was not prepared.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs::process::Process;
use whyhang_model::gap::{CudaGdbError, NoDumpOnDemand, NvidiaError};
use whyhang_target::files::open_regular;

use super::live_rank::LiveRank;
use super::{scratch, sys};

/// For all of one rank's steps, and for cuda-gdb's end.
pub const TIMEOUT: Duration = WORK_TIMEOUT.saturating_add(EXIT_TIMEOUT.saturating_mul(3));
const WORK_TIMEOUT: Duration = Duration::from_secs(120);
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 200;
const GCORE_OPTIONS: &str = "--no-cpu --cuda-lightweight --cuda-core-file";

/// `cause` says why the driver could not be asked directly.
pub fn dump(rank: &LiveRank, cause: NoDumpOnDemand) -> Result<File, NvidiaError> {
    let program = find(rank).ok_or(NvidiaError::NoCudaGdb(cause))?;
    tracing::debug!(?cause, ?program, "dumping a GPU with cuda-gdb");
    // It may have waited long for its turn.
    LiveRank::inspect(rank.process, false)?;
    let result = write_core(&program, rank);
    undo_stop(rank);
    result.map_err(|error| match rank.state() {
        None => NvidiaError::Exited,
        Some(_) => NvidiaError::CudaGdbFailed(cause, error),
    })
}

/// On our own `PATH` and the rank's, and then under either's `CUDA_HOME`.
fn find(rank: &LiveRank) -> Option<PathBuf> {
    let both = |name| [env::var_os(name), rank.variable(name).map(Into::into)];
    let paths = both("PATH").into_iter().flatten();
    let homes = both("CUDA_HOME").into_iter().flatten();
    let folders = (paths.flat_map(|list| Vec::from_iter(env::split_paths(&list))))
        .chain(homes.map(|home| Path::new(&home).join("bin")));
    let _owner = rank.act_as_owner();
    // A relative folder would be taken from our working directory, which is not the rank's.
    let mut folders = folders.filter(|folder| folder.is_absolute());
    folders.find_map(|folder| which::which_in("cuda-gdb", env::join_paths([folder]).ok(), "/").ok())
}

fn write_core(program: &Path, rank: &LiveRank) -> Result<File, CudaGdbError> {
    let folder = scratch::own_folder()?;
    // Unlike a pipe, a file cannot end cuda-gdb in the middle of its work if we die.
    let log = folder.path().join("log");
    let (writer, reader) = (File::create_new(&log)?, File::open(&log)?);
    chown(folder.path(), Some(rank.owner.uid), None)?;
    let mut command = command(program, rank);
    command.current_dir(folder.path()).stdin(Stdio::piped());
    let mut gdb = CudaGdb {
        child: command.stderr(writer.try_clone()?).stdout(writer).spawn()?,
        output: BufReader::new(reader.take(MAX_OUTPUT_BYTES)),
        deadline: Instant::now() + WORK_TIMEOUT,
        last_message: None,
        rank_pid: rank.process.pid.0,
    };
    // An attach stops the rank, which is of no use if `gcore` is then refused.
    let help = gdb.ask("0-interpreter-exec console \"help gcore\"", "0")?;
    if !GCORE_OPTIONS.split(' ').all(|option| help.contains(option)) {
        return Err(CudaGdbError::LacksOptions);
    }
    // cuda-gdb gives no result for an attach that succeeds, so the next command stands for it.
    let pid = rank.process.pid;
    gdb.ask(&format!("1-target-attach {pid}\n2-list-thread-groups"), "2")?;
    let core = folder.path().join("core");
    let gcore = format!("gcore {GCORE_OPTIONS} {}", core.display());
    gdb.last_message = None;
    gdb.ask(&format!("3-interpreter-exec console \"{gcore}\""), "3")?;
    let last_message = gdb.last_message.take();
    drop(gdb);
    // gcore reports success even if it wrote nothing.
    let _owner = rank.act_as_owner();
    let written = open_regular(&core).filter(|(_, metadata)| metadata.len() > 0);
    let nothing = || last_message.map_or(CudaGdbError::WroteNothing, CudaGdbError::Failed);
    Ok(written.ok_or_else(nothing)?.0)
}

fn command(program: &Path, rank: &LiveRank) -> Command {
    let mut command = Command::new(program);
    command.args(["-nx", "-q", "--interpreter=mi", "-iex", "set auto-load off"]);
    if !rank.owner.is_this_user() {
        let names = ["PATH", "HOME", "LD_LIBRARY_PATH", "TMPDIR"];
        let theirs = names.map(|name| Some((name, rank.variable(name)?)));
        command.env_clear().envs(theirs.into_iter().flatten());
    }
    command.env("DEBUGINFOD_URLS", "").process_group(0);
    sys::confine(&mut command, &rank.owner, rank.process.pid);
    command
}

/// cuda-gdb, spoken to through its machine interface. Dropping it detaches and ends it.
struct CudaGdb {
    child: Child,
    output: BufReader<io::Take<File>>,
    deadline: Instant,
    /// The last line that was not a regular answer.
    last_message: Option<String>,
    rank_pid: i32,
}

impl CudaGdb {
    /// Returns the lines that it has printed for a console.
    fn ask(&mut self, commands: &str, token: &str) -> Result<String, CudaGdbError> {
        self.send(commands);
        let mut printed = String::new();
        loop {
            let line = self.next_line()?;
            let result = line.split_once('^');
            match result.filter(|(token, _)| token.parse::<u32>().is_ok()) {
                Some((_, result)) if result.starts_with("error") => {
                    return Err(CudaGdbError::Failed(self.message(result)));
                }
                Some((answered, _)) if answered == token => return Ok(printed),
                Some(_) => {}
                None if line.starts_with('~') => printed += &line,
                None if line.starts_with(['=', '*', '(', '@']) => {}
                None => {
                    let last_message = Some(self.message(&line)).filter(|text| !text.is_empty());
                    self.last_message = last_message.or(self.last_message.take());
                }
            }
        }
    }

    /// If it has died, its output says more than a broken pipe.
    fn send(&mut self, commands: &str) {
        if let Some(input) = &mut self.child.stdin {
            let _ = input.write_all(format!("{commands}\n").as_bytes());
        }
    }

    fn next_line(&mut self) -> Result<String, CudaGdbError> {
        let mut line = Vec::new();
        while Instant::now() < self.deadline {
            let status = self.child.try_wait()?;
            self.output.read_until(b'\n', &mut line)?;
            if line.ends_with(b"\n") {
                return Ok(String::from_utf8_lossy(&line).into_owned());
            }
            let Some(status) = status else {
                sleep(POLL);
                continue;
            };
            let message = self.last_message.take();
            return Err(match status.signal() == Some(Signal::SIGSYS as i32) {
                true => CudaGdbError::TriedToKillRank { message },
                false => CudaGdbError::Ended {
                    status: status.to_string(),
                    message,
                },
            });
        }
        let seconds = WORK_TIMEOUT.as_secs();
        Err(CudaGdbError::TimedOut { seconds })
    }

    /// Without the rank's pid, so that the gaps of many ranks are equal.
    fn message(&self, line: &str) -> String {
        quoted_text(line).replace(&format!("process {}", self.rank_pid), "the rank")
    }

    fn has_ended_within(&mut self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                return false;
            }
            sleep(POLL);
        }
        true
    }
}

impl Drop for CudaGdb {
    /// Killing comes last, since only cuda-gdb can take its breakpoints out of the rank.
    fn drop(&mut self) {
        self.send("4-target-detach\n5-gdb-exit");
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.has_ended_within(EXIT_TIMEOUT) {
                return;
            }
            let _ = killpg(Pid::from_raw(self.child.id() as i32), signal);
        }
        self.has_ended_within(EXIT_TIMEOUT);
    }
}

/// The quoted text in a line of the machine interface, or else the line.
fn quoted_text(line: &str) -> String {
    let quoted = line
        .split_once('"')
        .and_then(|(_, rest)| rest.rsplit_once('"'));
    let text = quoted.map_or(line, |(text, _)| text);
    let text = text.replace("\\n", " ").replace("\\\"", "\"");
    let text = text.trim().trim_start_matches("warning: ");
    text.trim_end_matches('.')
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .collect()
}

/// gdb stops threads with SIGSTOP, which outlives a gdb that dies. The rank ran before.
fn undo_stop(rank: &LiveRank) {
    let stop = 1 << (Signal::SIGSTOP as u64 - 1);
    let is_stopping = || {
        let tasks = Process::new(rank.process.pid.0).and_then(|process| process.tasks());
        let mut all = (tasks.into_iter().flatten().flatten()).flat_map(|task| task.status());
        all.any(|it| it.state.starts_with('T') || (it.sigpnd | it.shdpnd) & stop != 0)
    };
    // A thread may be between taking the signal and stopping.
    let is_stopped = is_stopping() || {
        sleep(POLL);
        is_stopping()
    };
    if is_stopped && rank.state().is_some() {
        let _ = kill(Pid::from_raw(rank.process.pid.0), Signal::SIGCONT);
    }
}

//! Having the site's cuda-gdb write the core of a rank that was not prepared.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, geteuid};
use procfs::process::Process;
use whyhang_model::Gap;
use whyhang_target::files::open_regular;

use super::target::{self, Target};
use super::{gap, scratch, sys};

/// For all of one rank's steps, and for cuda-gdb's end.
pub const LIMIT: Duration = WORK_LIMIT.saturating_add(EXIT_LIMIT.saturating_mul(3));
const WORK_LIMIT: Duration = Duration::from_secs(120);
const EXIT_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 200;
const PREPARE: &str = "Start the job with `whyhang run --gpu`, which needs no cuda-gdb";

/// `unprepared` says why the driver could not be asked directly.
pub fn dump(target: &Target, unprepared: &'static str) -> Result<File, Gap> {
    let program = find(target).ok_or_else(|| {
        gap(
            format!("{unprepared}, and cuda-gdb was not found"),
            format!("{PREPARE}, or put cuda-gdb on the PATH of this host."),
        )
    })?;
    // It may have waited long for its turn.
    Target::inspect(target.process, false)?;
    let result = write_core(&program, target);
    undo_stop(target);
    result.map_err(|error| match target.state() {
        None => target::exited(),
        Some(_) => gap(
            format!("{unprepared}, and cuda-gdb got no core: {error}")
                .replace(&format!("process {}", target.process.pid), "the rank"),
            format!("{PREPARE}, or check that cuda-gdb suits the driver and can attach."),
        ),
    })
}

fn find(target: &Target) -> Option<PathBuf> {
    let both = |name| [env::var_os(name), target.variable(name).map(Into::into)];
    let paths = both("PATH").into_iter().flatten();
    let homes = both("CUDA_HOME").into_iter().flatten();
    let folders = (paths.flat_map(|list| Vec::from_iter(env::split_paths(&list))))
        .chain(homes.map(|home| Path::new(&home).join("bin")));
    let _owner = target.act_as_owner();
    let mut programs = folders.map(|folder| folder.join("cuda-gdb"));
    programs.find(|path| {
        let can_run = |it: std::fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
        path.is_absolute() && path.metadata().is_ok_and(can_run)
    })
}

fn write_core(program: &Path, target: &Target) -> io::Result<File> {
    let folder = scratch::own_folder()?;
    // Unlike a pipe, a file cannot end cuda-gdb in the middle of its work if we die.
    let log = folder.path().join("log");
    let (writer, reader) = (File::create_new(&log)?, File::open(&log)?);
    chown(folder.path(), Some(target.owner.uid), None)?;
    let mut command = command(program, target);
    command.current_dir(folder.path()).stdin(Stdio::piped());
    let mut session = Session {
        child: command.stderr(writer.try_clone()?).stdout(writer).spawn()?,
        output: BufReader::new(reader.take(MAX_OUTPUT_BYTES)),
        deadline: Instant::now() + WORK_LIMIT,
        complaint: None,
    };
    // cuda-gdb gives no result for an attach that succeeds, so the next command stands for it.
    let pid = target.process.pid;
    session.ask(&format!("1-target-attach {pid}\n2-list-thread-groups"), "2")?;
    let core = folder.path().join("core");
    let gcore = format!(
        "gcore --no-cpu --cuda-lightweight --cuda-core-file {}",
        core.display()
    );
    session.complaint = None;
    session.ask(&format!("3-interpreter-exec console \"{gcore}\""), "3")?;
    let complaint = session.complaint.take();
    drop(session);
    // gcore reports success even if it wrote nothing.
    let _owner = target.act_as_owner();
    let written = open_regular(&core).filter(|(_, metadata)| metadata.len() > 0);
    let nothing = || io::Error::other(complaint.unwrap_or("it wrote nothing".to_owned()));
    Ok(written.ok_or_else(nothing)?.0)
}

fn command(program: &Path, target: &Target) -> Command {
    let mut command = Command::new(program);
    command.args(["-nx", "-q", "--interpreter=mi", "-iex", "set auto-load off"]);
    if geteuid().as_raw() != target.owner.uid {
        let names = ["PATH", "HOME", "LD_LIBRARY_PATH", "TMPDIR"];
        let theirs = names.map(|name| Some((name, target.variable(name)?)));
        command.env_clear().envs(theirs.into_iter().flatten());
    }
    command.env("DEBUGINFOD_URLS", "").process_group(0);
    sys::confine(&mut command, &target.owner, target.process.pid);
    command
}

/// cuda-gdb, spoken to through its machine interface. Dropping it detaches and ends it.
struct Session {
    child: Child,
    output: BufReader<io::Take<File>>,
    deadline: Instant,
    /// The last line that was not a regular answer.
    complaint: Option<String>,
}

impl Session {
    fn ask(&mut self, commands: &str, token: &str) -> io::Result<()> {
        self.send(commands);
        loop {
            let line = self.next_line()?;
            let result = line.split_once('^');
            match result.filter(|(token, _)| token.parse::<u32>().is_ok()) {
                Some((_, result)) if result.starts_with("error") => {
                    return Err(io::Error::other(message(result)));
                }
                Some((answered, _)) if answered == token => return Ok(()),
                Some(_) => {}
                None if line.starts_with(['=', '~', '*', '(', '@']) => {}
                None => {
                    let complaint = Some(message(&line)).filter(|text| !text.is_empty());
                    self.complaint = complaint.or(self.complaint.take());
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

    fn next_line(&mut self) -> io::Result<String> {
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
            let how = match status.signal() == Some(Signal::SIGSYS as i32) {
                true => "it tried to kill the rank, and was ended instead".to_owned(),
                false => format!("it ended with {status}"),
            };
            let complaint = self.complaint.take().map(|text| format!(" ({text})"));
            return Err(io::Error::other(how + &complaint.unwrap_or_default()));
        }
        let seconds = WORK_LIMIT.as_secs();
        Err(io::Error::other(format!("it took more than {seconds} s")))
    }

    fn has_ended_within(&mut self, limit: Duration) -> bool {
        let deadline = Instant::now() + limit;
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                return false;
            }
            sleep(POLL);
        }
        true
    }
}

impl Drop for Session {
    /// Killing comes last, since only cuda-gdb can take its breakpoints out of the rank.
    fn drop(&mut self) {
        self.send("4-target-detach\n5-gdb-exit");
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.has_ended_within(EXIT_LIMIT) {
                return;
            }
            let _ = killpg(Pid::from_raw(self.child.id() as i32), signal);
        }
        self.has_ended_within(EXIT_LIMIT);
    }
}

/// The quoted text in a line of the machine interface, or else the line.
fn message(line: &str) -> String {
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
fn undo_stop(target: &Target) {
    let stop = 1 << (Signal::SIGSTOP as u64 - 1);
    let is_stopping = || {
        let tasks = Process::new(target.process.pid.0).and_then(|process| process.tasks());
        let mut all = (tasks.into_iter().flatten().flatten()).flat_map(|task| task.status());
        all.any(|it| it.state.starts_with('T') || (it.sigpnd | it.shdpnd) & stop != 0)
    };
    // A thread may be between taking the signal and stopping.
    let is_stopped = is_stopping() || {
        sleep(POLL);
        is_stopping()
    };
    if is_stopped && target.state().is_some() {
        let _ = kill(Pid::from_raw(target.process.pid.0), Signal::SIGCONT);
    }
}

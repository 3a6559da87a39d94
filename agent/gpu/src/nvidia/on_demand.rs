//! Having the driver of a prepared rank write a core. The rank is neither stopped nor signalled.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::libc;
use whyhang_model::Gap;
use whyhang_target::files::open_regular;

use super::scratch::CoreFolder;
use super::settings::{self, FILE, FLAGS, ON_DEMAND, PIPE};
use super::target::{self, Target};
use super::template::Template;
use super::{core_file, gap};

pub const LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);
/// The driver may be about to open its pipe again.
const LISTENER_LIMIT: Duration = Duration::from_secs(1);
/// The oldest that is taken to know all of our flags. One that ignored them would abort the rank.
pub const OLDEST_DRIVER: u32 = 550;

pub struct Trigger {
    pipe: PathBuf,
    core: Template,
}

impl Trigger {
    /// The error says why the rank cannot be asked.
    pub fn of(target: &Target) -> Result<Self, &'static str> {
        if target.variable(ON_DEMAND).is_none_or(|value| value != "1") {
            return Err("the rank was not started for dumps on demand");
        }
        if !target.variable(FLAGS).is_some_and(settings::skips_abort) {
            return Err("a dump on demand would abort the rank, whose flags lack skip_abort");
        }
        if target.driver.is_none_or(|version| version < OLDEST_DRIVER) {
            return Err("a dump on demand might abort the rank, whose driver is older than 550");
        }

        let _owner = target.act_as_owner();
        let (pipe, core) = Template::of(target, PIPE, "corepipe.cuda.%h.%p")
            .zip(Template::of(target, FILE, "core_%t_%h_%p.nvcudmp"))
            .ok_or("the rank's CUDA_COREDUMP_PIPE or _FILE names no file of its own with %p")?;
        let is_pipe = |pipe: &PathBuf| pipe.metadata().is_ok_and(|it| is_owners_pipe(&it, target));
        let pipe = pipe.latest().filter(is_pipe);
        let pipe = pipe.ok_or("the rank's driver has made no pipe for dumps")?;
        Ok(Self { pipe, core })
    }
}

fn is_owners_pipe(metadata: &Metadata, target: &Target) -> bool {
    metadata.file_type().is_fifo() && metadata.uid() == target.owner.uid
}

pub fn dump(target: &Target, trigger: Trigger) -> Result<File, Gap> {
    dump_within(target, &trigger, LIMIT)
}

fn dump_within(target: &Target, trigger: &Trigger, limit: Duration) -> Result<File, Gap> {
    let _owner = target.act_as_owner();
    let _folder = CoreFolder::make(&trigger.core.folder, target.owner.uid).map_err(|error| {
        gap(
            format!("the folder for the GPU's core could not be made: {error}"),
            "Check that the job's user can write to /tmp on that host.",
        )
    })?;
    let version = |it: &Metadata| (it.ino(), it.len(), it.mtime(), it.mtime_nsec());
    let latest = || open_regular(&trigger.core.latest()?);
    let stale = latest().map(|(_, metadata)| version(&metadata));
    ask(target, &trigger.pipe).map_err(|error| {
        gap(
            format!("the driver does not listen for requests to dump: {error}"),
            "Try again; if the driver is stuck, nvidia-smi and dmesg will show it.",
        )
    })?;
    let (deadline, mut previous) = (Instant::now() + limit, None);
    loop {
        sleep(POLL);
        let is_late = Instant::now() > deadline;
        let is_gone = target.state().is_none();
        let fresh = |(_, it): &(File, Metadata)| Some(version(it)) != stale && it.len() > 0;
        match latest().filter(fresh) {
            Some((file, metadata)) => {
                let has_settled = previous.replace(version(&metadata)) == Some(version(&metadata))
                    && !has_open(target, &metadata);
                // What there is of a core is read, and its reader says that it is cut off.
                if is_late || is_gone || has_settled && core_file::is_whole(&file) {
                    return Ok(file);
                }
            }
            None if is_gone => return Err(target::exited()),
            None if is_late => {
                return Err(gap(
                    format!("the driver wrote no core within {} s", limit.as_secs()),
                    "See the job's output for the driver's message, and check that /tmp has room.",
                ));
            }
            None => {}
        }
    }
}

fn ask(target: &Target, pipe: &Path) -> io::Result<()> {
    let deadline = Instant::now() + LISTENER_LIMIT;
    let mut options = File::options();
    options
        .write(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    loop {
        match options.open(pipe) {
            Ok(mut pipe) if is_owners_pipe(&pipe.metadata()?, target) => {
                return pipe.write_all(b"1");
            }
            Ok(_) => return Err(io::ErrorKind::PermissionDenied.into()),
            Err(error) if Instant::now() > deadline => return Err(error),
            Err(_) => sleep(POLL),
        }
    }
}

fn has_open(target: &Target, file: &Metadata) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", target.process.pid));
    let mut open = descriptors.into_iter().flatten().flatten();
    open.any(|entry| {
        (entry.path().metadata()).is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use nix::sys::stat::Mode;
    use whyhang_model::{Pid, Rank};
    use whyhang_protocol::RankProcess;
    use whyhang_target::process::task::Stat;

    use super::super::scratch::PREFIX;
    use super::*;

    #[test]
    fn a_driver_that_does_not_answer_costs_a_gap_and_leaves_no_folder() {
        let folder = tempfile::tempdir().unwrap();
        let (pipe, private) = (folder.path().join("pipe"), folder.path().join(PREFIX));
        nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        // It ends when its input closes, and has its environment once it has echoed.
        let mut rank = (Command::new("cat").env(FILE, private.join("%p")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        rank.stdin.as_mut().unwrap().write_all(b".").unwrap();
        rank.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Pid(rank.id() as i32);
        let start_time = Stat::read(&format!("/proc/{pid}/stat")).unwrap().start_time;
        let process = RankProcess {
            rank: Rank(0),
            pid,
            start_time,
        };
        let target = Target::inspect(process, false).unwrap();
        let core = Template::of(&target, FILE, "").unwrap();
        let trigger = Trigger { pipe, core };
        let why = || {
            dump_within(&target, &trigger, POLL)
                .unwrap_err()
                .why()
                .to_owned()
        };

        assert!(why().contains("does not listen"));
        let mut listener = File::options()
            .read(true)
            .write(true)
            .open(&trigger.pipe)
            .unwrap();
        assert!(why().contains("wrote no core within"));
        listener.read_exact(&mut [0]).unwrap();
        assert!(!private.exists());
        assert!(rank.wait().unwrap().success());
    }
}

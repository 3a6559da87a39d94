//! Having the driver of a prepared rank write a core. The rank is neither stopped nor signalled.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::libc;
use whyhang_model::gap::{NoDumpOnDemand, NvidiaError};
use whyhang_target::files::open_regular;

use super::core_file;
use super::live_rank::LiveRank;
use super::scratch::CoreFolder;
use super::settings::{self, FILE, FLAGS, ON_DEMAND, PIPE};
use super::template::FileTemplate;

pub const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);
/// The driver may be about to open its pipe again.
const LISTENER_TIMEOUT: Duration = Duration::from_secs(1);
/// The oldest that is taken to know all of our flags. One that ignored them would abort the rank.
pub const OLDEST_DRIVER: u32 = 550;
/// As drivers 575 and 595 name it, and as NVIDIA's manual does.
const DEFAULT_PIPES: [&str; 2] = ["corepipe_%h_%p", "corepipe.cuda.%h.%p"];

pub struct DumpTrigger {
    pipe: PathBuf,
    core: FileTemplate,
}

impl DumpTrigger {
    pub fn of(rank: &LiveRank) -> Result<Self, NoDumpOnDemand> {
        if rank.variable(ON_DEMAND).is_none_or(|value| value != "1") {
            return Err(NoDumpOnDemand::NotEnabled);
        }
        if !rank.variable(FLAGS).is_some_and(settings::skips_abort) {
            return Err(NoDumpOnDemand::NoSkipAbort);
        }
        if rank.driver.ok_or(NoDumpOnDemand::UnknownDriver)? < OLDEST_DRIVER {
            return Err(NoDumpOnDemand::DriverOlderThan(OLDEST_DRIVER));
        }

        let _owner = rank.act_as_owner();
        let pipes = DEFAULT_PIPES.map(|default| FileTemplate::of(rank, PIPE, default));
        let (pipes, core) = (pipes.into_iter().collect::<Option<Vec<_>>>())
            .zip(FileTemplate::of(rank, FILE, "core_%t_%h_%p.nvcudmp"))
            .ok_or(NoDumpOnDemand::SharedFileNames)?;
        let is_pipe = |pipe: &PathBuf| pipe.metadata().is_ok_and(|it| is_owners_pipe(&it, rank));
        let pipe = pipes.iter().filter_map(FileTemplate::latest).find(is_pipe);
        let pipe = pipe.ok_or(NoDumpOnDemand::NoPipe)?;
        Ok(Self { pipe, core })
    }
}

fn is_owners_pipe(metadata: &Metadata, rank: &LiveRank) -> bool {
    metadata.file_type().is_fifo() && metadata.uid() == rank.owner.uid
}

pub fn dump(rank: &LiveRank, trigger: DumpTrigger) -> Result<File, NvidiaError> {
    dump_within(rank, &trigger, TIMEOUT)
}

fn dump_within(
    rank: &LiveRank,
    trigger: &DumpTrigger,
    timeout: Duration,
) -> Result<File, NvidiaError> {
    let _owner = rank.act_as_owner();
    let _folder = CoreFolder::make(&trigger.core.folder, rank.owner.uid)
        .map_err(|error| NvidiaError::NoCoreFolder(error.to_string()))?;
    let version = |it: &Metadata| (it.ino(), it.len(), it.mtime(), it.mtime_nsec());
    let latest = || open_regular(&trigger.core.latest()?);
    let stale = latest().map(|(_, metadata)| version(&metadata));
    ask(rank, &trigger.pipe).map_err(|error| NvidiaError::DriverNotListening(error.to_string()))?;
    let (deadline, mut previous) = (Instant::now() + timeout, None);
    loop {
        sleep(POLL);
        let is_late = Instant::now() > deadline;
        let is_gone = rank.state().is_none();
        let fresh = |(_, it): &(File, Metadata)| Some(version(it)) != stale && it.len() > 0;
        match latest().filter(fresh) {
            Some((file, metadata)) => {
                let has_settled = previous.replace(version(&metadata)) == Some(version(&metadata))
                    && !has_open(rank, &metadata);
                // What there is of a core is read, and its reader says that it is cut off.
                if is_late || is_gone || has_settled && core_file::is_whole(&file) {
                    return Ok(file);
                }
            }
            None if is_gone => return Err(NvidiaError::Exited),
            None if is_late => {
                let seconds = timeout.as_secs();
                return Err(NvidiaError::NoCoreWritten { seconds });
            }
            None => {}
        }
    }
}

fn ask(rank: &LiveRank, pipe: &Path) -> io::Result<()> {
    let deadline = Instant::now() + LISTENER_TIMEOUT;
    let mut options = File::options();
    options
        .write(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    loop {
        match options.open(pipe) {
            Ok(mut pipe) if is_owners_pipe(&pipe.metadata()?, rank) => {
                return pipe.write_all(b"1");
            }
            Ok(_) => return Err(io::ErrorKind::PermissionDenied.into()),
            Err(error) if Instant::now() > deadline => return Err(error),
            Err(_) => sleep(POLL),
        }
    }
}

fn has_open(rank: &LiveRank, file: &Metadata) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", rank.process.pid));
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
        let mut child = (Command::new("cat").env(FILE, private.join("%p")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.as_mut().unwrap().write_all(b".").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Pid(child.id() as i32);
        let start_time = Stat::read(&format!("/proc/{pid}/stat")).unwrap().start_time;
        let process = RankProcess {
            rank: Rank(0),
            pid,
            start_time,
        };
        let rank = LiveRank::inspect(process, false).unwrap();
        let core = FileTemplate::of(&rank, FILE, "").unwrap();
        let trigger = DumpTrigger { pipe, core };
        let error = || dump_within(&rank, &trigger, POLL).unwrap_err();

        assert!(matches!(error(), NvidiaError::DriverNotListening(_)));
        let mut listener = File::options()
            .read(true)
            .write(true)
            .open(&trigger.pipe)
            .unwrap();
        assert_eq!(error(), NvidiaError::NoCoreWritten { seconds: 0 });
        listener.read_exact(&mut [0]).unwrap();
        assert!(!private.exists());
        assert!(child.wait().unwrap().success());
    }
}

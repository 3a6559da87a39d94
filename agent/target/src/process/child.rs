//! A process of our own in which foreign code runs, as the owner of a rank.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::User;
use procfs::process::Process;
use whyhang_model::Pid;
use whyhang_model::gap::OwnFault;

use super::owner::Owner;
use crate::timeout::READ_TIMEOUT;
use crate::{panics, timeout};

/// Dropping it ends the process.
pub struct ChildProcess(Option<Child>);

impl ChildProcess {
    /// Runs a subcommand of this program. The socket leads to its standard input, and it must
    /// begin with [`panics::report_to_parent`].
    ///
    /// Call it on a thread that outlives the child: the kernel kills it when that thread ends.
    pub fn spawn(subcommand: &str, owner: &Owner, rank: Pid) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = command(subcommand, owner, rank);
        let child = command.stdin(OwnedFd::from(theirs)).spawn()?;
        tracing::debug!(
            subcommand,
            pid = child.id(),
            uid = owner.uid,
            "started a child"
        );
        Ok((Self(Some(child)), ours))
    }

    /// Kills it, with any compiler that it started, and says how it ended. If it had panicked, the
    /// foreign code is not to blame.
    pub fn end(&mut self) -> Result<Option<ExitStatus>, OwnFault> {
        let Some(mut child) = self.0.take() else {
            return Ok(None);
        };
        let _ = killpg(super::raw(Pid(child.id() as i32)), Signal::SIGKILL);
        let ended = timeout::run(Duration::from_secs(1), move || {
            let status = child.wait().ok();
            (status, child.stdout.and_then(panics::read_from_child))
        });
        match ended.unwrap_or_default() {
            (status, None) => Ok(status),
            (_, Some(panic)) => {
                let fault = OwnFault::Panic(panic.message.clone());
                panics::report(panic);
                Err(fault)
            }
        }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

fn command(subcommand: &str, owner: &Owner, rank: Pid) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("whyhang").arg(subcommand).process_group(0);
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .env_clear()
        .current_dir("/");
    // The library's own dependencies lie on the rank's search path.
    let environment = timeout::run(READ_TIMEOUT, move || {
        Process::new(rank.0).ok()?.environ().ok()
    });
    let environment = environment.flatten().unwrap_or_default().into_iter();
    command.envs(environment.filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    let inherit = |name: &'static str| Some((name, std::env::var_os(name)?));
    command.envs(inherit("PATH"));
    if owner.is_this_user() {
        command.envs(
            ["HOME", "XDG_CACHE_HOME", "TMPDIR"]
                .into_iter()
                .filter_map(inherit),
        );
        return command;
    }
    let user = User::from_uid(owner.uid.into()).ok().flatten();
    command.envs(user.map(|user| ("HOME", user.dir)));
    owner.drop_privileges(&mut command);
    command
}

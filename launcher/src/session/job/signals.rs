//! Receiving the signals that are meant for the job.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, unbounded};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// These concern whyhang's own process. All others are meant for the job.
const OWN: [Signal; 10] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGTRAP,
    Signal::SIGSYS,
    Signal::SIGPIPE,
    Signal::SIGXFSZ,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
];

pub(crate) const ENDINGS: [Signal; 3] = [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// Signals are blocked and awaited, never handled, so that the job inherits the dispositions
/// that whyhang was given, such as the ignored SIGHUP of `nohup`. Only SIGPIPE is always reset.
pub struct Signals {
    /// As numbers, since real-time signals have no names.
    pub arrivals: Receiver<i32>,
    original_mask: SigSet,
}

impl Signals {
    /// Call it before any thread is started.
    pub fn intercept() -> Result<Self> {
        // Where SIGCHLD is ignored, the kernel throws the job's exit status away.
        set_default(Signal::SIGCHLD);
        let mut awaited = SigSet::all();
        OWN.into_iter().for_each(|signal| awaited.remove(signal));
        // With these two blocked, using the terminal from the background never stops us.
        let mut blocked = awaited;
        blocked.extend([Signal::SIGTTIN, Signal::SIGTTOU]);
        let original_mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let mut source = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
        let (sender, arrivals) = unbounded();
        let relay = move || source.try_for_each(|info| sender.send(info.ssi_signo as i32));
        (thread::Builder::new().spawn(relay))
            .context("cannot start a thread; check `ulimit -u`")?;
        Ok(Self {
            arrivals,
            original_mask,
        })
    }

    /// For as long as the result lives, a signal that asks whyhang to end does so after `limit`,
    /// even if the thread that should act on it is stuck in a write.
    pub fn enforce_endings(&mut self, limit: Duration) -> Result<Arc<()>> {
        let ((sender, arrivals), enforced) = (unbounded(), Arc::new(()));
        let (source, is_enforced) = (
            std::mem::replace(&mut self.arrivals, arrivals),
            Arc::downgrade(&enforced),
        );
        let relay = move || {
            for number in source {
                let _ = sender.send(number);
                let ending = ENDINGS.into_iter().find(|&signal| signal as i32 == number);
                if let Some(signal) = ending.filter(|_| is_enforced.strong_count() > 0) {
                    thread::sleep(limit);
                    die_by(signal);
                }
            }
        };
        (thread::Builder::new().spawn(relay))
            .context("cannot start a thread; check `ulimit -u`")?;
        Ok(enforced)
    }

    pub(super) fn restore_in(&self, command: &mut Command) {
        let mask = self.original_mask;
        #[allow(unsafe_code)]
        // SAFETY: the closure only sets the signal mask, which is async-signal-safe.
        unsafe {
            command.pre_exec(move || Ok(mask.thread_set_mask()?));
        }
    }
}

pub(super) fn send(to: nix::unistd::Pid, number: i32) {
    #[allow(unsafe_code)]
    // SAFETY: it takes two numbers. nix has no real-time signals.
    let _ = unsafe { nix::libc::kill(to.as_raw(), number) };
}

/// Ends this process by `fatal`, as far as that signal can.
pub fn die_by(fatal: Signal) {
    set_default(fatal);
    let _ = SigSet::from(fatal).thread_unblock();
    let _ = raise(fatal);
}

fn set_default(of: Signal) {
    #[allow(unsafe_code)]
    // SAFETY: the default disposition runs no code of ours.
    let _ = unsafe { signal(of, SigHandler::SigDfl) };
}

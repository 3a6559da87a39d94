//! Receiving the signals that are meant for the job.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use anyhow::Result;
use crossbeam_channel::{Receiver, unbounded};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal};

const INTERCEPTED: [Signal; 15] = [
    Signal::SIGCHLD,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGABRT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGTERM,
    Signal::SIGCONT,
    Signal::SIGTSTP,
    Signal::SIGURG,
    Signal::SIGXCPU,
    Signal::SIGWINCH,
    Signal::SIGPWR,
];

/// Signals are blocked and awaited, never handled, so that the job inherits the dispositions
/// that whyhang was given, such as the ignored SIGHUP of `nohup`.
pub struct Signals {
    pub arrivals: Receiver<Signal>,
    original_mask: SigSet,
}

impl Signals {
    /// Call it before any thread is started.
    pub fn intercept() -> Result<Self> {
        // Where SIGCHLD is ignored, the kernel throws the job's exit status away.
        set_default(Signal::SIGCHLD);
        let awaited = SigSet::from_iter(INTERCEPTED);
        // With these two blocked, using the terminal from the background never stops us.
        let blocked = awaited | Signal::SIGTTIN | Signal::SIGTTOU;
        let original_mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let (sender, arrivals) = unbounded();
        thread::Builder::new().spawn(move || {
            while awaited
                .wait()
                .is_ok_and(|signal| sender.send(signal).is_ok())
            {}
        })?;
        Ok(Self {
            arrivals,
            original_mask,
        })
    }

    pub fn restore_in(&self, command: &mut Command) {
        let mask = self.original_mask;
        #[allow(unsafe_code)]
        // SAFETY: the closure only sets the signal mask, which is async-signal-safe.
        unsafe {
            command.pre_exec(move || Ok(mask.thread_set_mask()?));
        }
    }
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

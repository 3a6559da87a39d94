//! Reading requests on a thread of its own, which also wakes the session where it waits.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use nix::libc::SIGINT;
use whyhang::session::job::signals::Signals;

use super::wire::{self, Request};

/// The number of no signal. It only ends the session's sleep.
const WAKE_UP: i32 = 0;
const MAX_QUEUED_REQUESTS: usize = 256;
/// For so long, the last requests of an editor that has left may still wait for the job.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Inbox {
    /// It is closed at the end of the input.
    pub requests: Receiver<Request>,
    flags: Arc<Flags>,
}

#[derive(Default)]
struct Flags {
    is_starting: AtomicBool,
    is_leaving: AtomicBool,
}

impl Inbox {
    /// From now on, requests announce themselves among the `signals`.
    pub fn open(input: File, signals: &mut Signals) -> io::Result<Self> {
        let ((alarm, arrivals), (outbox, requests)) = (unbounded(), bounded(MAX_QUEUED_REQUESTS));
        let (real, relay) = (
            std::mem::replace(&mut signals.arrivals, arrivals),
            alarm.clone(),
        );
        thread::Builder::new().spawn(move || real.iter().try_for_each(|it| relay.send(it)))?;
        let flags = Arc::<Flags>::default();
        let own = Arc::clone(&flags);
        thread::Builder::new().spawn(move || read(input, outbox, &alarm, &own))?;
        Ok(Self { requests, flags })
    }

    /// Meanwhile a `pause` waits for its turn, since an interrupt would give the start up.
    pub fn set_starting(&self, is_starting: bool) {
        (self.flags.is_starting).store(is_starting, Ordering::SeqCst);
    }

    pub fn is_leaving(&self) -> bool {
        self.flags.is_leaving.load(Ordering::SeqCst)
    }
}

fn read(input: File, outbox: Sender<Request>, alarm: &Sender<i32>, flags: &Flags) -> Option<()> {
    let mut input = BufReader::new(input);
    while let Some(request) = wire::read_request(&mut input) {
        let is_urgent = match request.command.as_str() {
            "pause" => !flags.is_starting.load(Ordering::SeqCst),
            command => ["disconnect", "terminate"].contains(&command),
        };
        // As Ctrl-C does at the prompt. It comes first, so that it cannot hit a later request.
        if is_urgent && request.fault.is_none() {
            let is_leaving = request.command == "disconnect";
            flags.is_leaving.fetch_or(is_leaving, Ordering::SeqCst);
            alarm.send(SIGINT).ok()?;
        }
        outbox.send(request).ok()?;
        alarm.send(WAKE_UP).ok()?;
    }
    flags.is_leaving.store(true, Ordering::SeqCst);
    drop(outbox);
    alarm.send(WAKE_UP).ok()?;
    thread::sleep(LEAVING_TIMEOUT);
    alarm.send(nix::libc::SIGHUP).ok()
}

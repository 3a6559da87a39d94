//! Sending the agent's log, activities and panics to the launcher. Its standard error leads nowhere.

use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use whyhang_model::Panic;
use whyhang_protocol::log::{self, LogLevel, LogLine};
use whyhang_protocol::{Event, activity};
use whyhang_target::panics;

/// A link that takes longer than this is not waited for.
const FLUSH_MILLISECONDS: u32 = 200;

pub fn forward_log(level: LogLevel, events: Sender<Event>) {
    let host = host_name();
    log::start(level, move |line| {
        let host = host.clone();
        let _ = events.send(Event::Log(LogLine { host, ..line }));
    });
    tracing::debug!(pid = std::process::id(), "the agent's log begins");
}

pub fn forward_activities(events: Sender<Event>) {
    activity::report_to(move |activity| drop(events.send(Event::Began(activity))));
}

pub fn forward_panics(events: Sender<Event>) {
    panics::report_to(move |panic| {
        let host = host_name();
        let _ = events.send(Event::Panicked(Panic { host, ..panic }));
        // The process may be about to end. Once this is taken, the event before it is written.
        let _ = events.send(Event::Alive);
        for _ in (0..FLUSH_MILLISECONDS).take_while(|_| !events.is_empty()) {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

fn host_name() -> Option<String> {
    let name = nix::unistd::gethostname().unwrap_or_default();
    Some(name.to_string_lossy().into_owned())
}

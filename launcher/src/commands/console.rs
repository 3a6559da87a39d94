//! whyhang's own messages and progress on standard error.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use whyhang::session::Progress;
use whyhang::session::Sink;
use whyhang_model::{RankSet, printable};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

pub fn complain(error: &anyhow::Error) {
    say(&format!("{error:#}"));
}

/// Unlike `eprintln!`, this does not panic when the terminal is gone.
pub fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "whyhang: {}", lines.join("\n"));
}

/// For when the terminal is the job's or the prompt's.
pub struct PlainConsole;

impl Sink for PlainConsole {
    fn say(&self, message: &str) {
        say(message);
    }
}

/// Also shows hosts and ranks as they arrive. A job on this host alone is too quick to need that,
/// unless sampling goes on.
pub struct ProgressConsole(ProgressBar);

impl Sink for ProgressConsole {
    fn say(&self, message: &str) {
        self.0.suspend(|| say(message));
    }

    fn progress(&self, progress: Progress) {
        match progress {
            Progress::Connecting(0) => {}
            Progress::Connecting(hosts) => {
                self.begin("hosts", hosts as u64);
                self.show();
            }
            Progress::HostConnected => self.0.inc(1),
            Progress::Sampling(ranks) => self.begin("ranks", ranks.into()),
            Progress::RanksRead(count) => self.0.inc(count),
            Progress::AwaitingWorkers { workers, limit } => self.await_workers(workers, limit),
            Progress::Finished => self.0.finish_and_clear(),
        }
    }
}

impl ProgressConsole {
    pub fn new() -> Self {
        Self(ProgressBar::hidden())
    }

    fn show(&self) {
        self.0.set_draw_target(ProgressDrawTarget::stderr());
        self.0.enable_steady_tick(REDRAW_INTERVAL);
    }

    /// Where no line can be redrawn, it is said once.
    fn await_workers(&self, workers: &RankSet, limit: Duration) {
        let who = match (workers.first(), workers.len()) {
            (Some(rank), 1) => format!("rank {rank} is"),
            (_, count) => format!("{count} ranks are"),
        };
        let message = format!(
            "{who} working while others wait; looking for progress for up to {} s",
            limit.as_secs()
        );
        if std::io::stderr().is_terminal() {
            let style = ProgressStyle::with_template("{spinner} {msg}: {elapsed}");
            self.0.set_style(style.expect("the template is valid"));
            self.0.set_message(message.clone());
            self.show();
        }
        if self.0.is_hidden() {
            say(&message);
        }
    }

    fn begin(&self, noun: &'static str, count: u64) {
        let style =
            ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} {msg}, {elapsed}");
        self.0.set_style(style.expect("the template is valid"));
        self.0.update(|state| {
            state.set_len(count);
            state.set_pos(0);
        });
        self.0.set_message(noun);
    }
}

//! Hosts and ranks as they arrive. A job on this host alone is too quick to need that, unless
//! the look goes on.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use whyhang_model::RankSet;

pub struct Progress {
    bar: ProgressBar,
    is_wanted: bool,
}

impl Progress {
    pub fn hidden() -> Self {
        let bar = ProgressBar::hidden();
        Self {
            bar,
            is_wanted: false,
        }
    }

    pub fn on_terminal() -> Self {
        Self {
            is_wanted: true,
            ..Self::hidden()
        }
    }

    pub fn expect_hosts(&self, count: usize) {
        if self.is_wanted && count > 0 {
            self.begin("hosts", count as u64);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(Duration::from_millis(200));
        }
    }

    pub fn add_host(&self) {
        self.bar.inc(1);
    }

    pub fn expect_ranks(&self, count: u32) {
        self.begin("ranks", count.into());
    }

    pub fn add_ranks(&self, count: u64) {
        self.bar.inc(count);
    }

    /// Where no line can be redrawn, it is said once.
    pub fn await_step(&self, workers: &RankSet, limit: Duration) {
        let who = match (workers.first(), workers.len()) {
            (Some(rank), 1) => format!("rank {rank} is"),
            (_, count) => format!("{count} ranks are"),
        };
        let words = format!(
            "{who} working while others wait; looking for progress for up to {} s",
            limit.as_secs()
        );
        if self.is_wanted && std::io::stderr().is_terminal() {
            let style = ProgressStyle::with_template("{spinner} {msg}: {elapsed}");
            self.bar.set_style(style.expect("the template is valid"));
            self.bar.set_message(words.clone());
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(Duration::from_millis(200));
        }
        if self.is_wanted && self.bar.is_hidden() {
            crate::say(&words);
        }
    }

    pub fn say(&self, message: &str) {
        self.bar.suspend(|| crate::say(message));
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    fn begin(&self, noun: &'static str, count: u64) {
        let style =
            ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} {msg}, {elapsed}");
        self.bar.set_style(style.expect("the template is valid"));
        self.bar.update(|state| {
            state.set_len(count);
            state.set_pos(0);
        });
        self.bar.set_message(noun);
    }
}

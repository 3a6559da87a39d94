//! What whyhang says about itself: the log that `WHYHANG_LOG` asks for, its slow steps, and
//! its own panics.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow};
use tracing::level_filters::LevelFilter;
use whyhang_analysis::wording;
use whyhang_model::printable;
use whyhang_protocol::activity::{self, Activity};
use whyhang_protocol::log::{self, LogLine};
use whyhang_target::panics;
use whyhang_target::sync::lock;

use super::console::say;

pub const LOG_VARIABLE: &str = "WHYHANG_LOG";

pub fn report_panics() {
    panics::report_to(|panic| say(&wording::panic::explain(&panic)));
}

/// Each is said once, however many hosts begin it.
pub fn report_activities() {
    const MAX_SAID: usize = 8;
    let said = Mutex::new(BTreeSet::new());
    activity::report_to(move |activity| {
        let mut said = lock(&said);
        if said.len() < MAX_SAID && said.insert(activity.clone()) {
            let Activity::Calibrating { library } = activity;
            say(&format!(
                "learning where {library} keeps its message queues, from a small job of our own; \
                 this takes a few seconds, and is done only once"
            ));
        }
    });
}

pub fn start_log() -> Result<()> {
    let value = std::env::var_os(LOG_VARIABLE).unwrap_or_default();
    let Some(level) = parse_level(&value.to_string_lossy())?.into_level() else {
        return Ok(());
    };
    let start = Instant::now();
    log::start(level.into(), move |LogLine { host, level, text }| {
        let (seconds, level) = (start.elapsed().as_secs_f64(), tracing::Level::from(level));
        let source = host.map_or("launcher".to_owned(), |host| format!("agent@{host}"));
        let line = printable(&format!("[{seconds:7.3} {level} {source}] {text}"));
        // In one piece, since the job may write there too.
        let _ = std::io::stderr().write_all((line + "\n").as_bytes());
    });
    let command = Vec::from_iter(std::env::args_os().skip(1).take(1));
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, ?command, "whyhang starts");
    Ok(())
}

fn parse_level(value: &str) -> Result<LevelFilter> {
    match value.trim() {
        "" => Ok(LevelFilter::OFF),
        value => value.parse().map_err(|_| {
            anyhow!("{LOG_VARIABLE} is `{value}`; set it to error, warn, info, debug or trace, or unset it")
        }),
    }
}

//! `whyhang dap`: the Debug Adapter Protocol, over the same session as the prompt.
//!
//! To the editor the job either runs or is stopped as a whole, and each stop is one event. Editors
//! follow only one stopped thread, and some resume a second one unasked.

mod adapter;
mod breakpoint_requests;
mod breakpoints;
mod configuration;
mod console;
mod editor;
mod handles;
mod inbox;
mod lifetime;
mod merging;
mod notices;
mod running;
mod stops;
pub mod streams;
mod threads;
mod variables;
mod wire;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use whyhang::session::job::signals::{self, Signals};

use self::adapter::Adapter;
use self::inbox::Inbox;
use crate::commands::console::say;

/// After that, the agents let their ranks go of themselves, as for a killed whyhang.
const ENDING_TIMEOUT: Duration = Duration::from_secs(4);

pub fn serve() -> Result<ExitCode> {
    if std::io::stdin().is_terminal() {
        say("`dap` waits for an editor's requests; Ctrl-D ends it. The prompt is `whyhang debug`.");
    }
    let mut signals = Signals::intercept()?;
    let _enforced = signals.enforce_endings(ENDING_TIMEOUT)?;
    let (requests, client, output) =
        streams::divert().context("cannot make pipes; check `ulimit -n`")?;
    let inbox =
        Inbox::open(requests, &mut signals).context("cannot start a thread; check `ulimit -u`")?;
    if let Some(signal) = Adapter::new(inbox, client, output, signals)?.serve()? {
        signals::die_by(signal);
    }
    Ok(ExitCode::SUCCESS)
}

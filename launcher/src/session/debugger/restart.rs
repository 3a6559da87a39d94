//! Starting a job again.

use anyhow::{Context, Result};
use whyhang_model::RankSet;
use whyhang_model::debug::Facts;

use super::DebugSession;
use crate::session::collect::Collector;

impl DebugSession {
    pub(super) fn restart(&mut self) -> Result<()> {
        let launched = self.launched.as_ref().context(
            "whyhang has joined this job, so it cannot start it again. `continue` lets it go on.",
        )?;
        let (options, has_input) = launched.arguments.clone();
        self.kill();
        self.forget_job();
        self.launch(&options, has_input)
    }

    /// New agents know nothing of the old processes, and read a rebuilt program anew.
    pub(super) fn forget_job(&mut self) {
        let Collector { options, sink, .. } = &self.collector;
        self.collector = Collector::for_run(options.clone(), sink.clone());
        self.ranks_by_agent.clear();
        [self.held, self.running, self.exited] = <[RankSet; 3]>::default();
        [self.unreported, self.abnormal_stops] = <[Facts; 2]>::default();
        (self.size, self.listed) = (0, None);
    }
}

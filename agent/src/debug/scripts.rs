//! The Python line at which a thread has stopped. Its native frames are all the interpreter's.

use std::sync::Arc;

use whyhang_protocol::debug::Site;
use whyhang_protocol::{Frame, ModuleRole, Pid, Trust, Unfolded};

use super::rank::Traced;
use crate::process::capture::Capture;
use crate::process::task::Task;
use crate::rank::RankAgent;

impl Traced {
    /// The innermost of the user's own, or else of any.
    pub fn script_site(&self, tid: Pid) -> Option<Site> {
        let (pid, registers) = (self.process.pid, self.thread(tid)?.registers()?);
        let task = Task {
            pid,
            tid,
            state: b't',
        };
        let capture = Capture::of_stopped(task, &registers, &self.space.maps, &[]);
        let mut agent = RankAgent::new(self.process, None, &Arc::default());
        agent.take_still(self.space.clone(), &[capture]);
        let (names, mut seen) = (agent.wanted.names(), Unfolded::default());
        agent.add_stacks(&names, &mut seen);
        let (thread, _) = seen.part.threads.into_keys().next()?;
        let lines = thread
            .frames
            .iter()
            .filter(|frame| frame.trust == Trust::Python);
        let is_users = |frame: &&Frame| names.role(frame.address) == ModuleRole::Program;
        let line = names
            .location(lines.max_by_key(is_users)?.address)
            .outer
            .clone();
        Some(Site {
            source: line.source,
            function: line.function,
            ..Site::default()
        })
    }
}

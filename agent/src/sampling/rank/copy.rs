//! The only work that is done while a rank is stopped.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use whyhang_model::Pid;
use whyhang_model::gap::OwnFault;
use whyhang_target::own_fault;
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold::Stopped;
use whyhang_target::process::maps::Maps;
use whyhang_target::process::task::Task;

use whyhang_python::PythonCopyPlan;

/// What the tracer needs to copy a rank while it is stopped.
pub struct CopyPlan {
    pub(super) maps: Arc<Maps>,
    pub(super) extra_pages: BTreeMap<Pid, Vec<u64>>,
    pub(super) python: Option<PythonCopyPlan>,
    /// Where a panic is left for the rank's sampler: the tracer would take it for a blocked read.
    pub(super) fault: Arc<OnceLock<OwnFault>>,
}

impl CopyPlan {
    pub fn copy(self, stopped: Stopped) -> Vec<Capture> {
        let slot = Arc::clone(&self.fault);
        let captures = own_fault::catch(|| self.capture(stopped));
        (captures.map_err(|fault| slot.set(fault))).unwrap_or_default()
    }

    fn capture(self, stopped: Stopped) -> Vec<Capture> {
        self.python.into_iter().for_each(PythonCopyPlan::copy);
        let capture = |(task, registers): (Task, _)| {
            let pages = self.extra_pages.get(&task.tid).map_or(&[][..], |all| all);
            Capture::of_stopped(task, &registers, &self.maps, pages)
        };
        stopped.into_iter().map(capture).collect()
    }
}

//! The Python line at which a thread has stopped. Its native frames are all the interpreter's.

use std::rc::Rc;
use std::sync::Arc;

use whyhang_model::debug::{LocationSpec, Site};
use whyhang_model::{Frame, ModuleRole, Pid, SnapshotBuilder, Trust};
use whyhang_target::process::capture::Capture;
use whyhang_target::process::task::Task;

use super::rank::Traced;
use super::sources;
use crate::sampling::RankSampler;

pub fn is_python(spot: &LocationSpec) -> bool {
    let (LocationSpec::Line { file, .. } | LocationSpec::Function { file, .. }) = spot else {
        return false;
    };
    file.as_ref().is_some_and(|file| file.ends_with(".py"))
}

impl Traced {
    fn read_script_stack(&self, tid: Pid) -> Option<RankSampler> {
        let (pid, registers) = (self.process.pid, self.thread(tid)?.registers()?);
        let task = Task {
            pid,
            tid,
            state: b't',
        };
        let capture = Capture::of_stopped(task, &registers, &self.space.maps, &[]);
        let mut agent = RankSampler::new(self.process, None, &Arc::default());
        agent.sample_once(self.space.clone(), &[capture]);
        Some(agent)
    }

    /// The path and the lines of a Python file on the current thread's stack.
    pub fn script_file(&self, name: &str) -> Option<(String, Rc<[String]>)> {
        let scripts = self.read_script_stack(self.current)?.wanted.scripts;
        let (path, text) = scripts.file(name, self.atlas.sources.owner.get())?;
        Some((path, sources::lines(&text)))
    }

    /// Gives a refusal the remedy that fits, if the rank stands in Python.
    pub fn with_script_remedy(&self, why: String) -> String {
        match (self.chosen_frame(), why.split_once(". ")) {
            (Ok((frames, chosen)), Some((cause, _))) if frames.is_in_script(chosen) => format!(
                "{cause}. The prompt cannot step Python code or read its variables; \
                 `bt` and `list` show it."
            ),
            _ => why,
        }
    }

    /// The innermost of the user's own, or else of any.
    pub fn script_site(&self, tid: Pid) -> Option<Site> {
        let mut agent = self.read_script_stack(tid)?;
        let (names, mut seen) = (agent.wanted.names(), SnapshotBuilder::default());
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

//! The Python line at which a thread has stopped. Its native frames are all the interpreter's.

use std::rc::Rc;
use std::sync::Arc;

use whyhang_debugger::control::thread::Thread;
use whyhang_debugger::frames::Frames;
use whyhang_debugger::program::RankProgram;
use whyhang_debugger::source::files;
use whyhang_model::debug::{EvalError, PythonLimit, Refusal, Site, StepRefusal};
use whyhang_model::{Frame, ModuleRole, SnapshotBuilder, Trust};
use whyhang_target::process::capture::Capture;
use whyhang_target::process::task::Task;

use crate::sampling::RankSampler;

/// That of one stopped thread. It is read when it is first needed.
#[derive(Default)]
pub struct PythonStack(Option<RankSampler>);

impl PythonStack {
    fn read(&mut self, thread: &Thread, program: &RankProgram) -> Option<&mut RankSampler> {
        if self.0.is_none() {
            let (pid, tid, state) = (thread.pid, thread.tid, b't');
            let (task, registers) = (Task { pid, tid, state }, thread.all_registers()?);
            let capture = Capture::of_stopped(task, &registers, &program.space.maps, &[]);
            let mut sampler = RankSampler::new(program.process, None, &Arc::default());
            sampler.sample_once(program.space.clone(), &[capture]);
            self.0 = Some(sampler);
        }
        self.0.as_mut()
    }

    /// The path and the lines of a Python file on the stack.
    pub fn file(
        &mut self,
        name: &str,
        thread: &Thread,
        program: &RankProgram,
    ) -> Option<(String, Rc<[String]>)> {
        let scripts = &self.read(thread, program)?.wanted.scripts;
        let (path, text) = scripts.file(name, program.sources.files.owner.get())?;
        Some((path, files::lines(&text)))
    }

    /// The innermost line of the user's own, or else of any.
    pub fn site(&mut self, thread: &Thread, program: &RankProgram) -> Option<Site> {
        let sampler = self.read(thread, program)?;
        let (names, mut seen) = (sampler.wanted.names(), SnapshotBuilder::default());
        sampler.add_stacks(&names, &mut seen);
        let (stack, _) = seen.part.threads.into_keys().next()?;
        let lines = (stack.frames.iter()).filter(|frame| frame.trust == Trust::Python);
        let is_users = |frame: &&Frame| names.role(frame.address) == ModuleRole::Program;
        let address = lines.max_by_key(is_users)?.address;
        let line = names.location(address).outer.clone();
        Some(Site {
            source: line.source,
            function: line.function,
            ..Site::default()
        })
    }
}

/// Where a frame runs Python, a lack of debug information is not mended by building with `-g`.
pub fn adjust_refusal(refusal: impl Into<Refusal>, frames: &Frames, number: usize) -> Refusal {
    let refusal = refusal.into();
    match python_limit(&refusal) {
        Some(limit) if frames.is_in_python(number) => limit.into(),
        _ => refusal,
    }
}

fn python_limit(refusal: &Refusal) -> Option<PythonLimit> {
    Some(match refusal {
        Refusal::Eval(EvalError::UnknownSymbol { name, .. }) => {
            PythonLimit::UnknownSymbol(name.clone())
        }
        Refusal::Eval(EvalError::NoDebugInfo) => PythonLimit::NoDebugInfo,
        Refusal::Step(StepRefusal::NoLines) => PythonLimit::NoLines,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lack_of_debug_information_is_put_down_to_python() {
        let limit = |error: EvalError| python_limit(&error.into());
        assert_eq!(
            limit(EvalError::NoDebugInfo),
            Some(PythonLimit::NoDebugInfo)
        );
        assert_eq!(limit(EvalError::UnexpectedEnd), None);
        assert_eq!(limit(EvalError::DivisionByZero), None);
    }
}

//! A thread's Python frames among its native ones.

use whyhang_debuginfo::binary::role;
use whyhang_model::ModuleRole;
use whyhang_model::debug::Site;
use whyhang_python::debugging::{Hook, Scope, ScriptFrame};

use super::{Frames, LogicalFrame};
use crate::scripts;

impl Frames {
    /// Puts them in the place of the interpreter's own. `scripts` are innermost first.
    pub(super) fn add_scripts(&mut self, scripts: Vec<ScriptFrame>, hook: Option<Hook>) {
        let Some(innermost) = scripts.first() else {
            return;
        };
        // At a hook, what the innermost one has called is the recorder.
        let hidden = hook.map_or(0, |_| innermost.native_callees);
        let mut natives = std::mem::take(&mut self.logical);
        natives.retain(|it| {
            let is_shown = match self.role_of(it) {
                Some(ModuleRole::Interpreter) => false,
                // Such as the recorder, where the call's name is not known.
                Some(ModuleRole::Mpi) => it.call.is_some(),
                _ => true,
            };
            it.physical >= hidden
                && is_shown
                && (it.has_line || it.call.is_some() || it.physical == 0)
        });
        let mut natives = natives.into_iter().peekable();
        for script in scripts {
            let callees =
                std::iter::from_fn(|| natives.next_if(|it| it.physical < script.native_callees));
            self.logical.extend(callees);
            if script.role() != ModuleRole::Interpreter {
                // Compiled code that it has called returns there.
                let caller = self.logical.last().map_or(0, |it| it.physical + 1);
                self.logical.push(LogicalFrame {
                    physical: caller.min(self.stack.len() - 1),
                    inlined_below: 0,
                    has_line: true,
                    is_programs: true,
                    call: None,
                    script: Some(script),
                });
            }
        }
        self.logical.extend(natives);
        // A breakpoint or a step has led there, whoever's code it is.
        let is_chosen = hook == Some(Hook::Line) || self.position.hidden.is_some();
        let is_users = |(number, it): (usize, &LogicalFrame)| {
            it.has_line
                && (self.role_of(it) == Some(ModuleRole::Program) || (number == 0 && is_chosen))
        };
        let first_script = || self.logical.iter().position(|it| it.script.is_some());
        self.users_script =
            (self.logical.iter().enumerate().position(is_users)).or_else(first_script);
    }

    fn role_of(&self, frame: &LogicalFrame) -> Option<ModuleRole> {
        let native =
            || Some(role::shown(&self.stack[frame.physical].place.as_ref()?.binary.module).role);
        frame.script.as_ref().map(ScriptFrame::role).or_else(native)
    }

    /// None for a frame of compiled code.
    pub fn script(&self, number: usize) -> Option<&ScriptFrame> {
        self.logical.get(number)?.script.as_ref()
    }

    /// From this frame outwards.
    pub fn scripts_from(&self, number: usize) -> impl Iterator<Item = &ScriptFrame> {
        self.logical.iter().skip(number).flat_map(|it| &it.script)
    }

    /// None for a frame of compiled code, in which [`Self::evaluate`] serves.
    pub fn scope(&self, number: usize) -> Option<Scope<'_>> {
        Some(Scope {
            frame: self.script(number)?,
            python: self.python.as_ref()?,
            space: &self.space,
            elements: self.print_elements,
        })
    }

    pub(super) fn script_site(&self, number: usize) -> Option<Site> {
        let (line, python) = (&self.script(number)?.line, self.python.as_ref()?);
        Some(scripts::site(
            python,
            &self.sources,
            &line.path,
            line.number,
            Some(&line.function),
        ))
    }
}

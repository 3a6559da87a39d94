//! One rank's interpreter, and the frames of its stopped threads.

use std::cell::RefCell;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role::{self, is_recorder_file};
use whyhang_debuginfo::symbols::scripts::{ScriptLine, ScriptLocation};
use whyhang_debuginfo::unwind::Stack;
use whyhang_model::{ModuleRole, Pid};
use whyhang_protocol::RankProcess;
use whyhang_recorder_abi::python::trace_table::{self, LINE_HOOK, RETURN_HOOK, UNCAUGHT_HOOK};
use whyhang_target::arch::debugging::argument;
use whyhang_target::memory::{Backed, Copies, Memory};

use crate::code::CodeCache;
use crate::ending;
use crate::interpreter::Interpreter;
use crate::native_stack::NativeStack;
use crate::objects::ObjectReader;
use crate::threads::{PythonThreads, RawFrame};

const MAX_MODULES: u64 = 1 << 15;
const MAX_SEARCH_PATHS: u64 = 256;

pub struct PythonProgram {
    pub(super) interpreter: Interpreter,
    pub(super) process: RankProcess,
    /// That of `MPI_COMM_WORLD`, if the launcher has confirmed it and the rank.
    pub(super) size: Option<u32>,
    codes: RefCell<CodeCache>,
    /// The recorder's table, and its functions.
    table: Option<u64>,
    hooks: Vec<(Hook, u64)>,
}

/// The functions of `trace_table`.
#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Line,
    Return,
    Uncaught,
}

#[derive(Clone)]
pub struct ScriptFrame {
    pub(super) raw: RawFrame,
    pub line: ScriptLine,
    /// How many of the thread's native frames it has led to.
    pub native_callees: usize,
}

impl ScriptFrame {
    /// No other frame has it while this one lives.
    pub fn address(&self) -> u64 {
        self.raw.address
    }

    pub fn role(&self) -> ModuleRole {
        role::of_script(&self.line.path)
    }
}

impl PythonProgram {
    pub fn find(
        space: &AddressSpace,
        process: RankProcess,
        size: impl FnOnce() -> Option<u32>,
    ) -> Option<Self> {
        Interpreter::is_likely(space).then_some(())?;
        let interpreter = Interpreter::find(space)?.ok()?;
        let recorder = space.scope(is_recorder_file);
        let hooks = [
            (Hook::Line, LINE_HOOK),
            (Hook::Return, RETURN_HOOK),
            (Hook::Uncaught, UNCAUGHT_HOOK),
        ];
        let hook = |(hook, name)| Some((hook, recorder.symbol(name)?));
        Some(Self {
            codes: CodeCache::of(&interpreter, space, process).into(),
            interpreter,
            process,
            size: size(),
            table: recorder.symbol(trace_table::SYMBOL),
            hooks: hooks.into_iter().filter_map(hook).collect(),
        })
    }

    /// None unless the recorder's trace function is in the rank.
    pub fn trace_table(&self, space: &AddressSpace) -> Option<u64> {
        (self.table).filter(|&table| space.memory.word(table) == Some(trace_table::MAGIC))
    }

    pub fn hook_addresses(&self) -> impl Iterator<Item = u64> {
        self.hooks.iter().map(|it| it.1)
    }

    pub fn hook_at(&self, pc: u64) -> Option<Hook> {
        self.hooks.iter().find(|it| it.1 == pc).map(|it| it.0)
    }

    pub(super) fn home(&self) -> Arc<ScriptLocation> {
        Arc::clone(&self.codes.borrow().home)
    }

    /// Innermost first. After an uncaught exception, they are those that it has left.
    pub fn frames(
        &self,
        stack: &Stack,
        tid: Pid,
        space: &AddressSpace,
    ) -> Option<Vec<ScriptFrame>> {
        let nothing = Copies::default();
        let pages = Backed::new(&nothing, &space.memory);
        let objects = self.interpreter.objects(&pages);
        let (native, registers) = (
            NativeStack::new(stack, &self.interpreter),
            stack.frames.first()?.registers,
        );
        let (raw, places) = if self.hook_at(registers.pc()) == Some(Hook::Uncaught) {
            (
                objects.frames_left_by(argument(&registers, 1)?)?,
                Vec::new(),
            )
        } else {
            let (threads, mut raw) = (PythonThreads::read(&self.interpreter, &pages)?, Vec::new());
            for state in native.states(&threads, (tid, self.process.pid), space) {
                raw.extend(state.frames.as_ref()?.iter().rev());
            }
            raw.pop_if(|_| native.has_returned());
            let places = native.places(&raw, &self.interpreter, &pages)?;
            (raw, places)
        };
        let mut codes = self.codes.borrow_mut();
        let frames = raw.iter().enumerate().rev().map(|(index, raw)| {
            Some(ScriptFrame {
                raw: *raw,
                line: codes.line(&objects, raw)?,
                native_callees: stack
                    .frames
                    .len()
                    .saturating_sub(*places.get(index).unwrap_or(&0)),
            })
        });
        frames.collect()
    }

    /// The class and the message of the exception that has ended the program.
    pub fn uncaught(&self, space: &AddressSpace) -> Option<(String, String)> {
        let objects = self.interpreter.objects(&space.memory);
        let exception = ending::recorded(space, &objects, &self.codes.borrow())?;
        let message = exception.short_message();
        Some((exception.class, message))
    }

    /// The source files of the modules that have been imported, and `sys.path`.
    pub(super) fn imports(&self, space: &AddressSpace) -> [Vec<String>; 2] {
        let nothing = Copies::default();
        let pages = Backed::new(&nothing, &space.memory);
        let objects = self.interpreter.objects(&pages);
        let text =
            |it| (objects.type_of(it)? == self.interpreter.str_type).then(|| objects.text(it))?;
        let file = |(_, module)| text(objects.module_variable(module, "__file__")?);
        let files = || {
            let modules = objects.dictionary(objects.sys_variable("modules")?, MAX_MODULES)?;
            let files = modules.into_iter().filter_map(file);
            Some(files.filter(|it| it.ends_with(".py")).collect())
        };
        let folders = || {
            let (list, header) = (objects.sys_variable("path")?, objects.layout.header);
            let count = objects.length(list)?.min(MAX_SEARCH_PATHS);
            let items = objects.words(objects.word(list, header + 8)?, 0, count)?;
            Some(items.into_iter().filter_map(text).collect())
        };
        [files(), folders()].map(Option::unwrap_or_default)
    }
}

impl<M: Memory> ObjectReader<'_, M> {
    /// Of the main interpreter, which is the oldest.
    pub(super) fn sys_variable(&self, name: &str) -> Option<u64> {
        const MAX_INTERPRETERS: usize = 4096;
        let newest = self.pointer(self.interpreter.runtime, self.layout.interpreters);
        let all =
            std::iter::successors(newest, |&it| self.pointer(it, self.layout.next_interpreter));
        self.lookup(
            self.word(all.take(MAX_INTERPRETERS).last()?, self.layout.sys)?,
            name,
        )
    }

    /// A module's dictionary is its first field.
    pub(super) fn module_variable(&self, module: u64, name: &str) -> Option<u64> {
        self.lookup(self.word(module, self.layout.header)?, name)
    }
}

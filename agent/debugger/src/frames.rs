//! A stopped thread's frames as users count them: one for each inlined function, and one for all
//! of an MPI call, since no two ranks are at the same depth inside MPI.

mod scripts;

use std::rc::Rc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::{symbols, unwind};
use whyhang_eval::FrameContext;
use whyhang_model::debug::{Site, ThreadLocation};
use whyhang_model::{
    CodeAddress, Frame, FrameRole, Location, MAX_FRAMES, ModuleId, Pid, Rank, SourceFrame,
    SourceLine, Symbols, Trust,
};
use whyhang_python::debugging::{PythonProgram, ScriptFrame};
use whyhang_target::arch::Registers;
use whyhang_target::arch::debugging::ExtraRegisters;
use whyhang_target::memory::{Backed, Copies};

use crate::program::RankProgram;
use crate::source::{self, SourceIndex};

/// What is known of a thread's stop beyond its address, at which several things may begin.
#[derive(Clone)]
pub struct StopPosition {
    pub tid: Pid,
    pub pc: u64,
    /// How many of the functions inlined there have not been entered yet.
    pub hidden: Option<usize>,
    /// The line that a breakpoint was set for.
    pub source: Option<SourceLine>,
}

#[derive(Clone)]
pub struct Frames {
    /// Both innermost first.
    pub stack: Vec<unwind::Frame>,
    pub logical: Vec<LogicalFrame>,
    pub space: AddressSpace,
    pub print_elements: Option<u32>,
    sources: Rc<SourceIndex>,
    rank: Rank,
    position: StopPosition,
    python: Option<Rc<PythonProgram>>,
    /// The default frame of a thread that runs Python.
    users_script: Option<usize>,
}

/// A frame as users count them.
#[derive(Clone)]
pub struct LogicalFrame {
    /// Its index in the stack.
    pub physical: usize,
    pub inlined_below: usize,
    pub has_line: bool,
    is_programs: bool,
    call: Option<String>,
    script: Option<ScriptFrame>,
}

impl StopPosition {
    pub fn at(tid: Pid, pc: u64) -> Self {
        Self {
            tid,
            pc,
            hidden: None,
            source: None,
        }
    }
}

impl Frames {
    /// The innermost `limit` physical frames.
    pub fn unwind(
        program: &RankProgram,
        registers: Registers,
        position: &StopPosition,
        limit: usize,
    ) -> Self {
        let (space, none) = (program.space.clone(), Copies::default());
        let memory = Backed::new(&none, &program.space.memory);
        let stack = unwind::innermost(limit, registers, &space, &memory);
        // Python's frames cannot be placed among a few native ones, but at a hook all lie above.
        let hook = (program.python.as_ref()).and_then(|it| it.hook_at(registers.pc()));
        let python = (program.python.clone()).filter(|_| limit == MAX_FRAMES || hook.is_some());
        let scripts = (python.as_ref()).and_then(|it| it.frames(&stack, position.tid, &space));
        let stack = stack.frames;
        let mut logical = Vec::new();
        for (physical, (frame, part)) in stack.iter().zip(parts(&stack)).enumerate() {
            let is_programs = part == FrameRole::Program;
            let place =
                (frame.place.as_ref()).filter(|_| is_programs && frame.trust != Trust::Callee);
            let hidden = if physical == 0 {
                position.hidden
            } else {
                Some(0)
            };
            let levels = place.and_then(|place| source::inline_levels(place, hidden));
            if part != FrameRole::Internal {
                let call = part.into_call().map(|call| call.name().to_owned());
                logical.extend(
                    levels
                        .clone()
                        .unwrap_or(0..1)
                        .map(|inlined_below| LogicalFrame {
                            physical,
                            inlined_below,
                            has_line: levels.is_some(),
                            is_programs,
                            call: call.clone(),
                            script: None,
                        }),
                );
            }
        }
        // What comes before the program's first function is nothing to go up to.
        if let Some(outermost) = logical.iter().rposition(|frame| frame.has_line) {
            let is_more = |frame: &&LogicalFrame| frame.is_programs;
            let more = logical[outermost + 1..].iter().take_while(is_more).count();
            logical.truncate(outermost + 1 + more);
        }
        let mut frames = Self {
            python,
            users_script: None,
            stack,
            logical,
            space,
            print_elements: program.print_elements,
            sources: Rc::clone(&program.sources),
            rank: program.process.rank,
            position: position.clone(),
        };
        frames.add_scripts(scripts.unwrap_or_default(), hook);
        frames
    }

    pub fn tid(&self) -> Pid {
        self.position.tid
    }

    /// The frame that commands act in unless another is chosen: the innermost of the program's.
    pub fn default_frame(&self) -> usize {
        let first = |wanted: fn(&LogicalFrame) -> bool| self.logical.iter().position(wanted);
        let native = || first(|frame| frame.has_line).or(first(|frame| frame.is_programs));
        self.users_script.or_else(native).unwrap_or(0)
    }

    /// As `default_frame`, but past the code of the C++ library's headers.
    pub fn users_frame(&self) -> usize {
        if let Some(number) = self.users_script.filter(|&it| self.script(it).is_some()) {
            return number;
        }
        let is_own = |&number: &usize| self.site(number).source.is_some_and(|it| !it.is_borrowed());
        let mut with_lines = (0..self.logical.len()).filter(|&it| self.logical[it].has_line);
        with_lines.find(is_own).unwrap_or(self.default_frame())
    }

    /// Whether an MPI call that the default frame has made is under way.
    pub fn is_in_mpi(&self) -> bool {
        (self.logical.iter().take(self.default_frame())).any(|frame| frame.call.is_some())
    }

    pub fn place(&self, number: usize) -> Option<&BinaryAddress> {
        let frame = self.logical.get(number).filter(|it| it.script.is_none())?;
        self.stack[frame.physical].place.as_ref()
    }

    pub fn site(&self, number: usize) -> Site {
        let (Some(frame), Some(place)) = (self.logical.get(number), self.place(number)) else {
            return self.script_site(number).unwrap_or_default();
        };
        if frame.has_line {
            let meant = self.position.source.as_ref().filter(|_| number == 0);
            let meant = meant.filter(|_| frame.physical == 0);
            return self.sources.site(place, frame.inlined_below, meant);
        }
        let name = || symbols::locate(&place.binary, place.offset, Vec::new()).1;
        let function = frame.call.clone().or_else(|| name().outer.function);
        Site {
            code: (frame.is_programs || function.is_none()).then(|| source::code_name(place)),
            function,
            ..Site::default()
        }
    }

    /// An exact one is that of the very instruction, whoever's code that is.
    pub fn location(&self, is_exact: bool) -> ThreadLocation {
        let number = if is_exact { 0 } else { self.default_frame() };
        let mut site = self.site(number);
        if is_exact {
            site.code = self.stack[0].place.as_ref().map(source::code_name);
        }
        let callee = |number| self.site(number).function.unwrap_or("a library".to_owned());
        ThreadLocation {
            site,
            inside: number.checked_sub(1).map(callee),
        }
    }

    /// How the stop's own address reads, which may differ from what the line table alone says.
    pub fn innermost_location(&self) -> Option<(CodeAddress, Location)> {
        let own = self
            .logical
            .iter()
            .take_while(|it| it.physical == 0 && it.has_line && it.script.is_none());
        let mut frames = (0..own.count()).rev().map(|number| {
            let Site {
                source, function, ..
            } = self.site(number);
            SourceFrame { source, function }
        });
        let location = Location {
            outer: frames.next()?,
            inlined: frames.collect(),
        };
        Some((self.place(0)?.address(), location))
    }

    pub fn evaluate<T>(&self, number: usize, work: impl FnOnce(&FrameContext) -> T) -> T {
        let frame = self.logical.get(number);
        work(&FrameContext {
            rank: self.rank,
            print_elements: self.print_elements,
            space: &self.space,
            frames: &self.stack,
            frame: frame.map_or(0, |frame| frame.physical),
            inlined_below: frame.map_or(0, |frame| frame.inlined_below),
            extra_registers: Some(&ExtraRegisters::read(self.tid())),
        })
    }
}

/// Innermost first.
fn parts(stack: &[unwind::Frame]) -> Vec<FrameRole> {
    let mut names = Symbols::default();
    let frames = stack.iter().rev().map(|frame| {
        let unknown = CodeAddress {
            module: ModuleId::UNKNOWN,
            offset: frame.address,
        };
        if let Some(BinaryAddress { binary, offset }) = &frame.place {
            let module = names.modules.entry(binary.id);
            module.or_insert_with(|| binary.module.clone());
            (names.locations).extend([symbols::locate(binary, *offset, Vec::new())]);
        }
        Frame {
            address: frame.place.as_ref().map_or(unknown, BinaryAddress::address),
            trust: frame.trust,
        }
    });
    let frames = Vec::from_iter(frames);
    names.parts(&frames).into_iter().rev().collect()
}

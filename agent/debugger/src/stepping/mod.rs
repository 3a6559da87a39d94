//! Taking one thread through a `next`, a `step` or a `finish`, from one of its stops to the next.

mod line;
mod place;
pub mod script;
pub mod wave;

use std::sync::Arc;

use object::LittleEndian as Le;
use object::read::elf::SectionHeader;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::arch::control_flow;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::unwind::{self, Frame};
use whyhang_model::Pid;
use whyhang_model::debug::{Cause, ResumeKind, RunTo, StepRefusal};
use whyhang_target::arch::{Registers, debugging};

use self::line::{LineDecision, LineExits, LineStep, StepMode, Transfer};
use self::place::PlaceGoal;
use crate::control::thread::ThreadEvent;
use crate::frames::Frames;
use crate::pending_stop::{Finished, PendingStop};
use crate::source::{self, ResolvedLocation, functions, hooks};

/// Binding a function takes the loader some thousand instructions.
const MAX_LOADER_STEPS: u32 = 200_000;
/// Of a function whose result's address is wanted.
const MAX_SEARCHED_WORDS: usize = 1 << 16;

pub struct StepPlan {
    pub tid: Pid,
    /// Set for one through Python lines, to which all else here means nothing.
    pub script: Option<script::ScriptStep>,
    motion: Motion,
    goal: StepGoal,
    /// The line that is being stepped, while the goal is another one.
    line: Option<FrameStep>,
    /// Where a C++ exception is caught.
    catch_hook: Option<u64>,
}

/// How the thread runs next.
enum Motion {
    Step,
    RunTo(Vec<u64>),
}

enum StepGoal {
    Instruction,
    Reach(Cause, usize),
    /// The frame with this stack pointer, from this function if its value is to be shown.
    Return(u64, Option<Finished>),
    Place(PlaceGoal),
    Exits(LineExits),
    Transfer(Transfer),
    /// A function's own code, past stubs and the loader.
    Enter(Entry),
}

/// A call on its way into its function.
#[derive(Clone, Copy)]
struct Entry {
    /// As the call left it.
    sp: u64,
    /// The address and the stack pointer that it returns to.
    caller: (Option<u64>, u64),
    steps: u32,
}

/// A line's step in one activation of its function.
struct FrameStep {
    step: LineStep,
    bias: u64,
    cfa: Option<u64>,
}

pub enum StepProgress {
    Underway,
    Done(PendingStop),
    /// The step has no line to go by, so the thread just runs on.
    Abandoned,
}

impl FrameStep {
    fn new(frame: &Frame, below: usize, mode: StepMode, space: &AddressSpace) -> Option<Self> {
        let place = frame.place.as_ref().filter(|_| frame.registers.sp() != 0)?;
        Some(Self {
            step: LineStep::new(place, source::code_at(place)?, below, mode),
            bias: frame.address.wrapping_sub(place.offset),
            cfa: frame.cfa(&space.memory),
        })
    }
}

impl StepPlan {
    fn new(tid: Pid, goal: StepGoal, motion: Motion) -> Self {
        Self {
            tid,
            script: None,
            motion,
            goal,
            line: None,
            catch_hook: None,
        }
    }

    pub fn to_start(tid: Pid, start: &ResolvedLocation) -> Self {
        let goal = StepGoal::Reach(Cause::Start, start.hidden);
        Self::new(tid, goal, Motion::RunTo(vec![start.address]))
    }

    /// From the frame with this `number`.
    pub fn to_place(
        targets: Vec<ResolvedLocation>,
        how: RunTo,
        frames: &Frames,
        number: usize,
    ) -> Self {
        let goal = PlaceGoal::new(targets, how, frames, number);
        let motion = Motion::RunTo(goal.addresses());
        Self {
            catch_hook: hooks::begin_catch(&frames.space),
            ..Self::new(frames.tid(), StepGoal::Place(goal), motion)
        }
    }

    /// `chosen` is the frame that the user picked, if any. The step may be over at once.
    pub fn begin(
        kind: ResumeKind,
        frames: &Frames,
        chosen: Option<usize>,
    ) -> Result<(Self, StepProgress), StepRefusal> {
        let mut plan = Self::new(frames.tid(), StepGoal::Instruction, Motion::Step);
        let (number, mode) = match (kind, chosen) {
            (ResumeKind::Instruction | ResumeKind::Continue, _) => {
                return Ok((plan, StepProgress::Underway));
            }
            (ResumeKind::Finish, None) => (frames.default_frame().saturating_sub(1), StepMode::Out),
            (ResumeKind::Finish, Some(number)) => (number, StepMode::Out),
            (ResumeKind::Next | ResumeKind::Until, _) => {
                (chosen.unwrap_or(frames.default_frame()), StepMode::Over)
            }
            (ResumeKind::Step, _) => (chosen.unwrap_or(frames.default_frame()), StepMode::Into),
        };
        let (space, rest) = (
            &frames.space,
            frames.logical.get(number..).unwrap_or_default(),
        );
        let is_real = |physical: usize| frames.stack[physical].registers.sp() != 0;
        if mode == StepMode::Out {
            let is_main = || frames.site(number).function.as_deref() == Some("main");
            let own = rest
                .first()
                .filter(|_| rest.len() > 1 || !is_main())
                .ok_or(StepRefusal::NoCaller)?;
            // A runtime that calls the program, as OpenMP's and Python do, is not among the logical frames.
            let caller = rest.get(1).map_or(own.physical + 1, |it| it.physical);
            if own.physical != caller || !is_real(own.physical) {
                let caller = (caller..frames.stack.len()).find(|&index| is_real(index));
                let caller = caller.ok_or(StepRefusal::UnknownCaller)?;
                let callee = frames.place(number).cloned().map(|function| Finished {
                    function,
                    result_address: result_address(&frames.stack[own.physical])
                        .filter(|_| own.physical == 0),
                });
                plan.return_to(&frames.stack[caller], callee);
                return Ok((plan, StepProgress::Underway));
            }
        }
        let logical = (rest.iter().find(|it| it.has_line && is_real(it.physical)))
            .ok_or(StepRefusal::NoLines)?;
        let frame = &frames.stack[logical.physical];
        plan.line = FrameStep::new(frame, logical.inlined_below, mode, space);
        if let (ResumeKind::Until, Some(line)) = (kind, &mut plan.line) {
            line.step.passes_up_to = frame.place.as_ref().map(|place| place.offset);
        }
        plan.catch_hook = hooks::begin_catch(space);
        let progress = match logical.inlined_below.checked_sub(1) {
            // The inlined call begins at this very instruction.
            Some(hidden) if mode == StepMode::Into && number == 0 && logical.physical == 0 => {
                plan.stop(Some(hidden))
            }
            _ if logical.physical == 0 => plan.plan_from(frame.registers.pc()),
            _ => plan.return_to(frame, None),
        };
        Ok((plan, progress))
    }

    /// The thread, if its next move is a single step.
    pub fn single_stepped_thread(&self) -> Option<Pid> {
        matches!(self.motion, Motion::Step).then_some(self.tid)
    }

    /// Where it needs breakpoints.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let addresses = match &self.motion {
            Motion::RunTo(addresses) => &addresses[..],
            Motion::Step => &[],
        };
        addresses.iter().copied().chain(self.catch_hook)
    }

    pub fn awaits(&self, event: ThreadEvent, pc: u64) -> bool {
        match self.motion {
            Motion::Step => event == ThreadEvent::Stepped,
            Motion::RunTo(_) => {
                event == ThreadEvent::Breakpoint && self.addresses().any(|it| it == pc)
            }
        }
    }

    /// For the thread's stop at something that it awaits.
    pub fn advance(&mut self, registers: Registers, space: &AddressSpace) -> StepProgress {
        let (pc, sp) = (registers.pc(), registers.sp());
        let frames = |limit| unwind::innermost(limit, registers, space, &space.memory).frames;
        let own_cfa = match &self.goal {
            // An exception that the frame itself catches does not end the run.
            StepGoal::Place(goal) => goal.cfa.map(|cfa| cfa.saturating_add(1)),
            _ => self.line.as_ref().and_then(|line| line.cfa),
        };
        let is_deeper = |frame: &Frame| {
            (frame.cfa(&space.memory).zip(own_cfa)).is_some_and(|(cfa, own)| cfa < own)
        };
        if self.catch_hook == Some(pc) && matches!(self.motion, Motion::RunTo(_)) {
            return match frames(2).get(1).filter(|caller| !is_deeper(caller)) {
                Some(caller) => self.return_to(caller, None),
                None => StepProgress::Underway,
            };
        }
        match &mut self.goal {
            StepGoal::Instruction => StepProgress::Done(PendingStop {
                is_exact: true,
                ..PendingStop::new(self.tid, Cause::Step)
            }),
            StepGoal::Reach(cause, hidden) => StepProgress::Done(PendingStop {
                hidden: Some(*hidden),
                ..PendingStop::new(self.tid, cause.clone())
            }),
            StepGoal::Place(goal) => (goal.stop(self.tid, registers, space))
                .map_or(StepProgress::Underway, StepProgress::Done),
            StepGoal::Return(wanted, _) if sp < *wanted => StepProgress::Underway,
            StepGoal::Return(_, callee) if self.line.is_none() => StepProgress::Done(PendingStop {
                finished: callee.take(),
                ..PendingStop::new(self.tid, Cause::Step)
            }),
            StepGoal::Exits(_) if is_deeper(&frames(1)[0]) => StepProgress::Underway,
            StepGoal::Exits(exits)
                if exits.others.contains(&pc) && !exits.possible_ends.contains(&pc) =>
            {
                self.plan_from(pc)
            }
            StepGoal::Exits(_) => {
                self.line.iter_mut().for_each(|line| line.step.row = None);
                self.arrive(registers, space)
            }
            StepGoal::Return(..) | StepGoal::Transfer(Transfer::Return) => {
                self.arrive(registers, space)
            }
            StepGoal::Transfer(Transfer::Jump)
                if (self.line.as_ref())
                    .is_some_and(|it| it.step.is_in_function(pc.wrapping_sub(it.bias))) =>
            {
                self.arrive(registers, space)
            }
            StepGoal::Transfer(_) => {
                let caller = debugging::return_from_entry(&registers, &space.memory);
                let steps = 0;
                self.enter(registers, space, Entry { sp, caller, steps })
            }
            &mut StepGoal::Enter(entry) => {
                let steps = entry.steps + 1;
                self.enter(registers, space, Entry { steps, ..entry })
            }
        }
    }

    /// For a thread on its way into a function.
    fn enter(&mut self, registers: Registers, space: &AddressSpace, entry: Entry) -> StepProgress {
        let Entry { sp, caller, steps } = entry;
        // A return through the link register leaves the stack pointer as it is.
        if registers.sp() > sp || (Some(registers.pc()), registers.sp()) == caller {
            return self.arrive(registers, space);
        }
        let is_into = (self.line.as_ref()).is_some_and(|line| line.step.mode == StepMode::Into);
        let place = space
            .place(registers.pc())
            .filter(|_| is_into && steps < MAX_LOADER_STEPS);
        match place {
            Some(place) if registers.sp() < sp || is_trampoline(&place) => {
                (self.goal, self.motion) = (StepGoal::Enter(entry), Motion::Step);
            }
            Some(place) if source::code_at(&place).is_some() && !is_mpi_function(&place) => {
                let first = functions::first_statement(&place.binary, place.offset);
                if first.offset == place.offset {
                    return self.stop(None);
                }
                let address =
                    (registers.pc().wrapping_sub(place.offset)).wrapping_add(first.offset);
                self.goal = StepGoal::Reach(Cause::Step, first.hidden);
                self.motion = Motion::RunTo(vec![address]);
            }
            _ => {
                self.goal = StepGoal::Return(caller.1, None);
                self.motion = Motion::RunTo(Vec::from_iter(caller.0));
            }
        }
        StepProgress::Underway
    }

    /// For a thread that has come to a new place in the stepped frame, or in one above it.
    fn arrive(&mut self, registers: Registers, space: &AddressSpace) -> StepProgress {
        let Some(mut line) = self.line.take() else {
            return StepProgress::Abandoned;
        };
        let (pc, mode) = (registers.pc(), line.step.mode);
        let top = unwind::innermost(1, registers, space, &space.memory).frames;
        let is_same = top[0].cfa(&space.memory) == line.cfa
            && line.step.is_in_function(pc.wrapping_sub(line.bias));
        if !is_same && mode == StepMode::Out {
            return self.stop(None);
        } else if !is_same {
            let frames = unwind::unwind(registers, space, &space.memory).frames;
            let mut outer = frames.iter().enumerate();
            let Some((index, mut outer)) =
                outer.find_map(|(index, it)| Some((index, FrameStep::new(it, 0, mode, space)?)))
            else {
                return self.stop(None);
            };
            if index > 0 {
                self.line = Some(outer);
                return self.return_to(&frames[index], None);
            }
            outer.step.switch_line(pc.wrapping_sub(outer.bias));
            let is_alike = Arc::ptr_eq(&outer.step.code, &line.step.code);
            (outer.step.line, outer.step.row) = (line.step.line.filter(|_| is_alike), None);
            line = outer;
        }
        let address = pc.wrapping_sub(line.bias);
        if line.step.row.is_none() || line.step.row != line.step.row_of(address) {
            match line.step.decide(address) {
                LineDecision::Stop { hidden } => return self.stop(Some(hidden)),
                LineDecision::SwitchLine => line.step.switch_line(address),
                LineDecision::Continue => {}
            }
        }
        self.line = Some(line);
        self.plan_from(pc)
    }

    /// For a thread in the stepped frame that is not to stop where it is.
    fn plan_from(&mut self, pc: u64) -> StepProgress {
        let Some(FrameStep { step, bias, .. }) = &mut self.line else {
            return StepProgress::Abandoned;
        };
        let address = pc.wrapping_sub(*bias);
        step.row = step.row_of(address);
        (self.goal, self.motion) = match step.transfer(address) {
            Some(transfer) => (StepGoal::Transfer(transfer), Motion::Step),
            None => {
                let mut exits = step.exits(address);
                let all = exits.possible_ends.iter_mut().chain(&mut exits.others);
                let all = all.map(|exit| {
                    *exit = exit.wrapping_add(*bias);
                    *exit
                });
                let motion = Motion::RunTo(all.collect());
                (StepGoal::Exits(exits), motion)
            }
        };
        StepProgress::Underway
    }

    fn return_to(&mut self, frame: &Frame, callee: Option<Finished>) -> StepProgress {
        self.goal = StepGoal::Return(frame.registers.sp(), callee);
        self.motion = Motion::RunTo(vec![frame.registers.pc()]);
        StepProgress::Underway
    }

    fn stop(&self, hidden: Option<usize>) -> StepProgress {
        StepProgress::Done(PendingStop {
            hidden,
            ..PendingStop::new(self.tid, Cause::Step)
        })
    }
}

/// For a thread's innermost frame. See [`Finished`].
fn result_address(frame: &Frame) -> Option<u64> {
    let place = frame.place.as_ref()?;
    let code = source::code_at(place)?;
    let function = &code.scopes[code.scopes_at(place.offset).next()?];
    let length = (function.entry..).step_by(4).take(MAX_SEARCHED_WORDS);
    let length = length.take_while(|&it| function.holds(it)).count();
    let all = place
        .binary
        .elf
        .bytes_at(function.entry)
        .get(..4 * length)?;
    let (done, rest) = all.split_at_checked(place.offset.checked_sub(function.entry)? as usize)?;
    control_flow::result_address(&frame.registers, done, rest)
        .filter(|_| length < MAX_SEARCHED_WORDS)
}

/// Whether this code only leads a call on to its function.
fn is_trampoline(place: &BinaryAddress) -> bool {
    let sections = source::imports::LINKAGE_TABLES.into_iter();
    let mut sections = sections.filter_map(|name| place.binary.elf.section(name));
    hooks::is_loader(place.binary.module.name())
        || sections.any(|it| place.offset.wrapping_sub(it.sh_addr(Le)) < it.sh_size(Le))
        || (control_flow::is_in_veneer(place.binary.elf.architecture(), place.code())
            && source::code_at(place).is_none())
}

/// An MPI that is linked into the program may have lines too.
fn is_mpi_function(place: &BinaryAddress) -> bool {
    (place.function()).is_some_and(|function| function.name.starts_with(b"PMPI_"))
}

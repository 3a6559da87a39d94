//! Leading one thread through a `next`, a `step` or a `finish`, from one of its stops to the next.

use std::sync::Arc;

use nix::libc::user_regs_struct;
use object::LittleEndian as Le;
use object::read::elf::SectionHeader;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::Pid;
use whyhang_model::debug::{Cause, ResumeKind};
use whyhang_target::memory::Memory;

use super::frames::Frames;
use super::functions;
use super::judge::Outcome;
use super::line_step::{Exits, Leap, LineStep, Manner, Verdict};
use super::places::{self, Located};
use super::thread::Event;

/// Binding a function takes the loader some thousand instructions.
const MAX_LOADER_STEPS: u32 = 200_000;

pub struct Stride {
    pub tid: Pid,
    pub wait: Wait,
    goal: Goal,
    /// The line that is being stepped, while the goal is another one.
    line: Option<Framed>,
    /// Where a C++ exception comes to rest.
    catcher: Option<u64>,
}

pub enum Wait {
    Step,
    RunTo(Vec<u64>),
}

enum Goal {
    Instruction,
    Reach(Cause, usize),
    /// The frame with this stack pointer, from this function if its value is to be shown.
    Return(u64, Option<BinaryAddress>),
    Exits(Exits),
    Leap(Leap),
    /// A function's own code, past stubs and the loader. The return address lies at `sp`.
    Enter {
        sp: u64,
        steps: u32,
    },
}

/// A line's step in one activation of its function.
struct Framed {
    step: LineStep,
    bias: u64,
    cfa: Option<u64>,
}

pub enum Progress {
    Underway,
    Done(Outcome),
    /// The step has no line to go by, so the thread just runs on.
    Lost,
}

impl Framed {
    fn new(frame: &Frame, below: usize, manner: Manner, space: &AddressSpace) -> Option<Self> {
        let place = frame.place.as_ref().filter(|_| frame.registers.sp() != 0)?;
        Some(Self {
            step: LineStep::new(place, places::code_at(place)?, below, manner),
            bias: frame.address.wrapping_sub(place.offset),
            cfa: frame.cfa(&space.memory),
        })
    }
}

impl Stride {
    fn new(tid: Pid, goal: Goal, wait: Wait) -> Self {
        Self {
            tid,
            wait,
            goal,
            line: None,
            catcher: None,
        }
    }

    pub fn to_start(tid: Pid, start: &Located) -> Self {
        let goal = Goal::Reach(Cause::Start, start.hidden);
        Self::new(tid, goal, Wait::RunTo(vec![start.address]))
    }

    /// `chosen` is the frame that the user picked, if any. The step may be over at once.
    pub fn begin(
        tid: Pid,
        pace: ResumeKind,
        frames: &Frames,
        chosen: Option<usize>,
    ) -> Result<(Self, Progress), String> {
        let mut stride = Self::new(tid, Goal::Instruction, Wait::Step);
        let (number, manner) = match (pace, chosen) {
            (ResumeKind::Instruction | ResumeKind::Continue, _) => {
                return Ok((stride, Progress::Underway));
            }
            (ResumeKind::Finish, None) => (frames.usual().saturating_sub(1), Manner::Out),
            (ResumeKind::Finish, Some(number)) => (number, Manner::Out),
            (ResumeKind::Next, _) => (chosen.unwrap_or(frames.usual()), Manner::Over),
            (ResumeKind::Step, _) => (chosen.unwrap_or(frames.usual()), Manner::Into),
        };
        let (space, rest) = (
            &frames.space,
            frames.shown.get(number..).unwrap_or_default(),
        );
        let is_real = |physical: usize| frames.stack[physical].registers.sp() != 0;
        if manner == Manner::Out {
            let is_main = || frames.site(number).function.as_deref() == Some("main");
            let own = rest.first().filter(|_| rest.len() > 1 || !is_main()).ok_or(
                "The outermost frame has no caller to return to. `continue` runs it to its end.",
            )?;
            // A runtime that calls the program, as OpenMP's and Python do, is not among the shown.
            let caller = rest.get(1).map_or(own.physical + 1, |it| it.physical);
            if own.physical != caller || !is_real(own.physical) {
                let caller = (caller..frames.stack.len()).find(|&index| is_real(index));
                let caller =
                    caller.ok_or("The caller is not known. Use `next` or a breakpoint.")?;
                stride.return_to(&frames.stack[caller], frames.place(number).cloned());
                return Ok((stride, Progress::Underway));
            }
        }
        let shown = (rest.iter().find(|it| it.has_line && is_real(it.physical)))
            .ok_or("No frame has line information. Use `continue` or `stepi`, or build with -g.")?;
        let frame = &frames.stack[shown.physical];
        stride.line = Framed::new(frame, shown.inlined_below, manner, space);
        stride.catcher = places::catcher(space);
        let progress = match shown.inlined_below.checked_sub(1) {
            // The inlined call begins at this very instruction.
            Some(hidden) if manner == Manner::Into && number == 0 && shown.physical == 0 => {
                stride.stop(Some(hidden))
            }
            _ if shown.physical == 0 => stride.lead_on(frame.registers.pc()),
            _ => stride.return_to(frame, None),
        };
        Ok((stride, progress))
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let addresses = match &self.wait {
            Wait::RunTo(addresses) => &addresses[..],
            Wait::Step => &[],
        };
        addresses.iter().copied().chain(self.catcher)
    }

    pub fn awaits(&self, event: Event, pc: u64) -> bool {
        match self.wait {
            Wait::Step => event == Event::Stepped,
            Wait::RunTo(_) => event == Event::Trap && self.addresses().any(|it| it == pc),
        }
    }

    /// For the thread's stop at something that it awaits.
    pub fn advance(&mut self, registers: &user_regs_struct, space: &AddressSpace) -> Progress {
        let (pc, sp) = (registers.rip, registers.rsp);
        let frames =
            |limit| unwind::innermost(limit, registers.into(), space, &space.memory).frames;
        let own_cfa = self.line.as_ref().and_then(|line| line.cfa);
        let is_deeper = |frame: &Frame| {
            (frame.cfa(&space.memory).zip(own_cfa)).is_some_and(|(cfa, own)| cfa < own)
        };
        if self.catcher == Some(pc) && matches!(self.wait, Wait::RunTo(_)) {
            return match frames(2).get(1).filter(|caller| !is_deeper(caller)) {
                Some(caller) => self.return_to(caller, None),
                None => Progress::Underway,
            };
        }
        match &mut self.goal {
            Goal::Instruction => Progress::Done(Outcome {
                is_exact: true,
                ..Outcome::new(self.tid, Cause::Step)
            }),
            Goal::Reach(cause, hidden) => Progress::Done(Outcome {
                hidden: Some(*hidden),
                ..Outcome::new(self.tid, cause.clone())
            }),
            Goal::Return(wanted, _) if sp < *wanted => Progress::Underway,
            Goal::Return(_, callee) if self.line.is_none() => Progress::Done(Outcome {
                finished: callee.take(),
                ..Outcome::new(self.tid, Cause::Step)
            }),
            Goal::Exits(_) if is_deeper(&frames(1)[0]) => Progress::Underway,
            Goal::Exits(exits) if exits.others.contains(&pc) && !exits.judged.contains(&pc) => {
                self.lead_on(pc)
            }
            Goal::Exits(_) => {
                self.line.iter_mut().for_each(|line| line.step.row = None);
                self.arrive(registers, space)
            }
            Goal::Return(..) | Goal::Leap(Leap::Return) => self.arrive(registers, space),
            Goal::Leap(Leap::Jump)
                if (self.line.as_ref())
                    .is_some_and(|it| it.step.is_in_function(pc.wrapping_sub(it.bias))) =>
            {
                self.arrive(registers, space)
            }
            Goal::Leap(_) => self.enter(registers, space, (sp, 0)),
            &mut Goal::Enter { sp, steps } => self.enter(registers, space, (sp, steps + 1)),
        }
    }

    /// For a thread on its way into a function.
    fn enter(
        &mut self,
        registers: &user_regs_struct,
        space: &AddressSpace,
        (sp, steps): (u64, u32),
    ) -> Progress {
        if registers.rsp > sp {
            return self.arrive(registers, space);
        }
        let is_into = (self.line.as_ref()).is_some_and(|line| line.step.manner == Manner::Into);
        let place = space
            .place(registers.rip)
            .filter(|_| is_into && steps < MAX_LOADER_STEPS);
        match place {
            Some(place) if registers.rsp < sp || is_passage(&place) => {
                (self.goal, self.wait) = (Goal::Enter { sp, steps }, Wait::Step);
            }
            Some(place) if places::code_at(&place).is_some() && !is_mpis(&place) => {
                let first = functions::function_target(&place.binary, place.offset);
                if first.offset == place.offset {
                    return self.stop(None);
                }
                let address = (registers.rip.wrapping_sub(place.offset)).wrapping_add(first.offset);
                self.goal = Goal::Reach(Cause::Step, first.hidden);
                self.wait = Wait::RunTo(vec![address]);
            }
            _ => {
                self.goal = Goal::Return(sp + 8, None);
                self.wait = Wait::RunTo(Vec::from_iter(space.memory.word(sp)));
            }
        }
        Progress::Underway
    }

    /// For a thread that has come to a new place in the stepped frame, or in one above it.
    fn arrive(&mut self, registers: &user_regs_struct, space: &AddressSpace) -> Progress {
        let Some(mut line) = self.line.take() else {
            return Progress::Lost;
        };
        let (pc, manner) = (registers.rip, line.step.manner);
        let top = unwind::innermost(1, registers.into(), space, &space.memory).frames;
        let is_same = top[0].cfa(&space.memory) == line.cfa
            && line.step.is_in_function(pc.wrapping_sub(line.bias));
        if !is_same && manner == Manner::Out {
            return self.stop(None);
        } else if !is_same {
            let frames = unwind::unwind(registers.into(), space, &space.memory).frames;
            let mut outer = frames.iter().enumerate();
            let Some((index, mut outer)) =
                outer.find_map(|(index, it)| Some((index, Framed::new(it, 0, manner, space)?)))
            else {
                return self.stop(None);
            };
            if index > 0 {
                self.line = Some(outer);
                return self.return_to(&frames[index], None);
            }
            outer.step.adopt(pc.wrapping_sub(outer.bias));
            let is_alike = Arc::ptr_eq(&outer.step.code, &line.step.code);
            (outer.step.line, outer.step.row) = (line.step.line.filter(|_| is_alike), None);
            line = outer;
        }
        let address = pc.wrapping_sub(line.bias);
        if line.step.row.is_none() || line.step.row != line.step.row_of(address) {
            match line.step.verdict(address) {
                Verdict::Stop { hidden } => return self.stop(Some(hidden)),
                Verdict::Adopt => line.step.adopt(address),
                Verdict::GoOn => {}
            }
        }
        self.line = Some(line);
        self.lead_on(pc)
    }

    /// For a thread in the stepped frame that is not to stop where it is.
    fn lead_on(&mut self, pc: u64) -> Progress {
        let Some(Framed { step, bias, .. }) = &mut self.line else {
            return Progress::Lost;
        };
        let address = pc.wrapping_sub(*bias);
        step.row = step.row_of(address);
        (self.goal, self.wait) = match step.leap(address) {
            Some(leap) => (Goal::Leap(leap), Wait::Step),
            None => {
                let mut exits = step.exits(address);
                let all = exits.judged.iter_mut().chain(&mut exits.others);
                let all = all.map(|exit| {
                    *exit = exit.wrapping_add(*bias);
                    *exit
                });
                let wait = Wait::RunTo(all.collect());
                (Goal::Exits(exits), wait)
            }
        };
        Progress::Underway
    }

    fn return_to(&mut self, frame: &Frame, callee: Option<BinaryAddress>) -> Progress {
        self.goal = Goal::Return(frame.registers.sp(), callee);
        self.wait = Wait::RunTo(vec![frame.registers.pc()]);
        Progress::Underway
    }

    fn stop(&self, hidden: Option<usize>) -> Progress {
        Progress::Done(Outcome {
            hidden,
            ..Outcome::new(self.tid, Cause::Step)
        })
    }
}

/// Whether this code only leads a call on to its function.
fn is_passage(place: &BinaryAddress) -> bool {
    let sections = [".plt", ".plt.sec", ".plt.got"].into_iter();
    let mut sections = sections.filter_map(|name| place.binary.elf.section(name));
    places::is_loader(place.binary.module.name())
        || sections.any(|it| place.offset.wrapping_sub(it.sh_addr(Le)) < it.sh_size(Le))
}

/// An MPI that is linked into the program may have lines too.
fn is_mpis(place: &BinaryAddress) -> bool {
    (place.function()).is_some_and(|function| function.name.starts_with(b"PMPI_"))
}

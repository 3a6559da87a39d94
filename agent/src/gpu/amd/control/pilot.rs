//! Takes one wave to the next instruction, line or caller.

use std::sync::Arc;

use whyhang_protocol::debug::Pace;

use super::{Gpu, StackFrame};
use crate::binary::Place;
use crate::dwarf::code::UnitCode;
use crate::dwarf::line_table::Line;
use crate::gpu::amd::library::queries::*;
use crate::gpu::amd::library::waves::WORD;

/// s32, by its DWARF number. The stack grows upward.
const STACK_POINTER: u64 = 64;

pub struct Pilot {
    pace: Pace,
    /// None in code without lines.
    origin: Option<Origin>,
    /// The wave runs freely to here. Otherwise it makes single steps.
    goal: Option<Goal>,
    /// The way back from the call that the last single step has made.
    call: Option<Goal>,
    /// At the goal, the command is done.
    ends_at_goal: bool,
}

/// The frame and line that are being stepped.
struct Origin {
    code: Arc<UnitCode>,
    /// The function, and the copies that are inlined into it down to this frame.
    functions: Vec<usize>,
    line: Option<Line>,
}

/// A recursive function comes to the same address in deeper frames too.
#[derive(Clone, Copy)]
struct Goal {
    address: u64,
    highest_stack_pointer: Option<u32>,
    most_frames: Option<usize>,
}

impl Origin {
    /// The `hidden` innermost inlined calls do not count as entered.
    fn at(place: &Place, hidden: usize) -> Option<Self> {
        let code = place.binary.debug_info().code_at(place.offset)?;
        let (mut functions, row) = (code.functions_at(place.offset), code.lines.at(place.offset)?);
        let below = functions.split_off(functions.len().saturating_sub(hidden));
        let line = below.first().map_or(row.line, |&callee| code.scopes[callee].call);
        Some(Self { code, functions, line })
    }
}

impl Goal {
    fn at(address: u64) -> Self {
        Self {
            address,
            highest_stack_pointer: None,
            most_frames: None,
        }
    }

    fn is_reached(&self, gpu: &mut Gpu, wave: u64, pc: u64) -> bool {
        pc == self.address
            && (self.highest_stack_pointer).is_none_or(|highest| gpu.stack_pointer(wave) <= Some(highest))
            && (self.most_frames).is_none_or(|most| gpu.stack(wave).is_ok_and(|(stack, _)| stack.len() <= most))
    }
}

impl Pilot {
    /// For `next`, `step` and `stepi`, from the wave's innermost frame.
    pub fn stepping(gpu: &mut Gpu, wave: u64, pace: Pace, top: &StackFrame, hidden: usize) -> Self {
        let origin = (top.place.as_ref()).and_then(|place| Origin::at(place, hidden));
        let mut pilot = Self::new(pace, origin);
        pilot.look_ahead(gpu, wave, top.address);
        pilot
    }

    /// For `finish` from the frame that has `hidden` inlined calls below it in `stack[depth]`.
    /// None if that frame has no known caller.
    pub fn finishing(gpu: &mut Gpu, wave: u64, stack: &[StackFrame], depth: usize, hidden: usize) -> Option<Self> {
        let frame = stack.get(depth)?;
        let origin = (frame.place.as_ref()).and_then(|place| Origin::at(place, hidden));
        let is_inlined = origin.as_ref().is_some_and(|origin| origin.functions.len() > 1);
        let (mut pilot, depth) = match is_inlined {
            true if depth == 0 => return Some(Self::stepping(gpu, wave, Pace::Finish, frame, hidden)),
            true => (Self::new(Pace::Finish, origin), depth),
            false => (Self::new(Pace::Finish, None), depth + 1),
        };
        pilot.ends_at_goal = !is_inlined;
        pilot.goal = Some(Goal {
            most_frames: Some(stack.len() - depth),
            ..Goal::at(stack.get(depth)?.address.wrapping_add(WORD))
        });
        Some(pilot)
    }

    fn new(pace: Pace, origin: Option<Origin>) -> Self {
        Self {
            pace,
            origin,
            goal: None,
            call: None,
            ends_at_goal: false,
        }
    }

    pub(super) fn awaited(&self) -> Option<u64> {
        Some(self.goal?.address)
    }

    /// The wave has come to `pc`. If that ends the command, gives the number of inlined calls there
    /// that are only about to be entered.
    pub(super) fn advance(&mut self, gpu: &mut Gpu, wave: u64, pc: u64) -> Option<usize> {
        if self.goal.is_some_and(|goal| !goal.is_reached(gpu, wave, pc)) {
            return None;
        }
        let was_running = self.goal.take().is_some();
        let place = gpu.objects.place(pc, &[]).ok();
        let here = place.as_ref().and_then(|place| Origin::at(place, 0).zip(Some(place.offset)));
        let unentered = (here.as_ref()).map_or(0, |(here, offset)| here.code.unentered(&here.functions, *offset));
        if self.pace == Pace::Instruction || (was_running && self.ends_at_goal) {
            return Some(unentered);
        }
        if let Some(way_back) = self.call.take() {
            let body = here.and_then(|(Origin { code, functions, .. }, offset)| {
                Some(code.after_prologue(&code.scopes[*functions.first()?]).saturating_sub(offset))
            });
            if body == Some(0) {
                return Some(unentered);
            }
            self.goal = Some(body.map_or(way_back, |ahead| Goal::at(pc.wrapping_add(ahead))));
            self.ends_at_goal = body.is_some();
            return None;
        }
        let arrival = match here {
            Some((here, offset)) => self.arrival(here, offset, unentered),
            None => self.origin.is_some().then_some(0),
        };
        if arrival.is_none() {
            self.look_ahead(gpu, wave, pc);
        }
        arrival
    }

    fn arrival(&mut self, here: Origin, offset: u64, unentered: usize) -> Option<usize> {
        let Origin { code, functions, line } = here;
        let row = code.lines.at(offset)?;
        let starts_statement = row.address == offset && row.starts_statement;
        let within = |origin: &Origin| Arc::ptr_eq(&origin.code, &code) && functions.starts_with(&origin.functions);
        let origin = match self.origin.as_mut().filter(|origin| within(origin)) {
            Some(_) if self.pace == Pace::Finish => return None,
            Some(origin) => origin,
            None if self.pace == Pace::Finish => return Some(unentered),
            // The frame has returned, and stepping goes on in its caller.
            None => self.origin.insert(Origin {
                code: Arc::clone(&code),
                functions: functions[..functions.len() - unentered].to_vec(),
                line: None,
            }),
        };
        let Some(&callee) = functions.get(origin.functions.len()) else {
            let is_new_line = starts_statement && line != origin.line;
            if row.address != offset {
                origin.line = line;
            }
            return is_new_line.then_some(0);
        };
        let (callee, below) = (&code.scopes[callee], functions.len() - origin.functions.len());
        if callee.starts_at(offset) && starts_statement && callee.call != origin.line {
            return Some(below);
        }
        (self.pace == Pace::Step && starts_statement).then_some(unentered.min(below - 1))
    }

    /// Prepares for a call at `pc`.
    fn look_ahead(&mut self, gpu: &Gpu, wave: u64, pc: u64) {
        let way_back = gpu.call_length(wave, pc).map(|length| Goal {
            highest_stack_pointer: gpu.stack_pointer(wave),
            ..Goal::at(pc.wrapping_add(length))
        });
        match self.pace {
            Pace::Step => self.call = way_back,
            Pace::Next | Pace::Finish => self.goal = way_back,
            Pace::Instruction | Pace::Continue => {}
        }
    }
}

impl Gpu {
    fn stack_pointer(&self, wave: u64) -> Option<u32> {
        let (architecture, mut bytes) = (self.library.get(wave, WAVE_ARCHITECTURE).ok()?, [0; 4]);
        (self.library.read_register(wave, architecture, STACK_POINTER, 0, &mut bytes)).ok()?;
        Some(u32::from_le_bytes(bytes))
    }

    fn call_length(&self, wave: u64, pc: u64) -> Option<u64> {
        let architecture = self.library.get(wave, WAVE_ARCHITECTURE).ok()?;
        let code = self.traps.original(pc).or_else(|| self.traps.word(pc))?;
        self.library.call_length(architecture, pc, &code)
    }
}

//! A stopped thread's frames as users count them: one for each inlined function, and one for all
//! of an MPI call, since no two ranks stand at the same depth inside MPI.

use std::rc::Rc;

use nix::libc::user_regs_struct;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::{symbols, unwind};
use whyhang_eval::{Context, Outcome};
use whyhang_model::debug::{LocationSpec, Site, ThreadLocation};
use whyhang_model::{
    CodeAddress, Frame, FrameRole, Location, MAX_FRAMES, ModuleId, ModuleRole, Pid, Rank,
    SourceFrame, SourceLine, Symbols, Trust,
};
use whyhang_target::memory::{Backed, Copies};

use super::places::{self, Atlas};
use super::rank::{Mode, Traced};
use super::sys;

/// What is known of a thread's stop beyond its address, at which several things may begin.
#[derive(Clone)]
pub struct Arrival {
    pub tid: Pid,
    pub pc: u64,
    /// How many of the functions inlined there have not been entered yet.
    pub hidden: Option<usize>,
    /// The line that a breakpoint was set for.
    pub source: Option<SourceLine>,
}

pub struct Frames {
    /// Both innermost first.
    pub stack: Vec<unwind::Frame>,
    pub shown: Vec<Shown>,
    pub space: AddressSpace,
    atlas: Rc<Atlas>,
    rank: Rank,
    arrival: Arrival,
    thread_pointer: u64,
}

pub struct Shown {
    /// Its index in the stack.
    pub physical: usize,
    pub inlined_below: usize,
    pub has_line: bool,
    is_programs: bool,
    call: Option<String>,
}

impl Traced {
    /// None unless the thread is stopped.
    pub fn frames(&self, tid: Pid) -> Option<Frames> {
        let registers = self.thread(tid)?.registers()?;
        let known = (self.arrival.clone()).filter(|it| (it.tid, it.pc) == (tid, registers.rip));
        let arrival = known.unwrap_or(Arrival {
            tid,
            pc: registers.rip,
            hidden: None,
            source: None,
        });
        Some(Frames::innermost(self, &registers, &arrival, MAX_FRAMES))
    }

    /// See [`Frames::innermost_location`].
    pub fn own_location(&self) -> Option<(CodeAddress, Location)> {
        let arrival = self.arrival.as_ref()?;
        let registers = self.thread(arrival.tid)?.registers()?;
        Frames::innermost(self, &registers, arrival, 1).innermost_location()
    }

    /// An exact one is that of the very instruction, whoever's code that is.
    pub fn standing(&self, frames: &Frames, is_exact: bool) -> ThreadLocation {
        let mut standing = frames.standing(is_exact);
        if !is_exact
            && frames.is_in_script(frames.usual())
            && let Some(site) = self.script_site(frames.arrival.tid)
        {
            standing.site = site;
        }
        standing
    }

    pub fn check_held(&self) -> Outcome<()> {
        match self.mode {
            Mode::Held(..) => Ok(()),
            _ => Err("Running. `interrupt` stops a rank.".to_owned()),
        }
    }

    /// The current thread's frames, and the number of the one that commands act in.
    pub fn chosen_frame(&self) -> Outcome<(Frames, usize)> {
        self.check_held()?;
        self.waves.check_none_is_current()?;
        let frames = (self.frames(self.current))
            .ok_or("The thread cannot be stopped, or has ended. Choose another with `thread`.")?;
        let chosen = self.chosen.filter(|&number| number < frames.shown.len());
        let chosen = chosen.unwrap_or(frames.usual());
        Ok((frames, chosen))
    }

    /// Fills in what a spot leaves to the chosen frame.
    pub fn complete(&mut self, spot: &LocationSpec) -> Outcome<LocationSpec> {
        let (LocationSpec::Here | LocationSpec::Line { file: None, .. }) = spot else {
            return Ok(spot.clone());
        };
        let site = match self.waves.is_current() {
            true => self
                .wave_frames()
                .map(|(mut all, chosen)| all.remove(chosen).site),
            false => self.chosen_frame().map(|(all, chosen)| {
                let is_script = self.chosen.is_none() && all.is_in_script(chosen);
                let script = is_script.then(|| self.script_site(self.current));
                script.flatten().unwrap_or_else(|| all.site(chosen))
            }),
        };
        let here = (site?.source)
            .ok_or("This frame has no line information. Give FILE:LINE or a function.")?;
        Ok(LocationSpec::Line {
            file: Some(here.path),
            line: match spot {
                LocationSpec::Line { line, .. } => *line,
                _ => here.line,
            },
        })
    }
}

impl Frames {
    pub fn innermost(
        rank: &Traced,
        registers: &user_regs_struct,
        arrival: &Arrival,
        limit: usize,
    ) -> Self {
        let (space, none) = (rank.space.clone(), Copies::default());
        let memory = Backed::new(&none, &rank.space.memory);
        let stack = unwind::innermost(limit, registers.into(), &space, &memory).frames;
        let mut shown = Vec::new();
        for (physical, (frame, part)) in stack.iter().zip(parts(&stack)).enumerate() {
            let is_programs = part == FrameRole::Program;
            let place =
                (frame.place.as_ref()).filter(|_| is_programs && frame.trust != Trust::Callee);
            let levels = place.and_then(|place| {
                let code = places::code_at(place)?;
                let functions = code.functions_at(place.offset);
                let unentered = || code.unentered(&functions, place.offset);
                let hidden = (physical == 0).then(|| arrival.hidden.unwrap_or_else(unentered));
                Some(hidden.unwrap_or(0).min(functions.len() - 1)..functions.len())
            });
            if part != FrameRole::Internal {
                let call = part.into_call().map(|call| call.name().to_owned());
                shown.extend(levels.clone().unwrap_or(0..1).map(|inlined_below| Shown {
                    physical,
                    inlined_below,
                    has_line: levels.is_some(),
                    is_programs,
                    call: call.clone(),
                }));
            }
        }
        // What comes before the program's first function is nothing to go up to.
        if let Some(outermost) = shown.iter().rposition(|frame| frame.has_line) {
            let is_more = |frame: &&Shown| frame.is_programs;
            let more = shown[outermost + 1..].iter().take_while(is_more).count();
            shown.truncate(outermost + 1 + more);
        }
        Self {
            stack,
            shown,
            space,
            atlas: Rc::clone(&rank.atlas),
            rank: rank.process.rank,
            arrival: arrival.clone(),
            thread_pointer: registers.fs_base,
        }
    }

    /// The frame that commands act in unless another is chosen: the innermost of the program's.
    pub fn usual(&self) -> usize {
        let first = |wanted: fn(&Shown) -> bool| self.shown.iter().position(wanted);
        (first(|frame| frame.has_line).or(first(|frame| frame.is_programs))).unwrap_or(0)
    }

    /// Whether a Python line says more than this frame. An extension of the user's own has lines too.
    pub fn is_in_script(&self, number: usize) -> bool {
        let mut places = self.stack.iter().flat_map(|frame| &frame.place);
        let role = self.place(number).map(|place| place.binary.module.role);
        let is_users = role == Some(ModuleRole::Program) && self.shown[number].has_line;
        !is_users && places.any(|place| place.binary.module.role == ModuleRole::Interpreter)
    }

    pub fn place(&self, number: usize) -> Option<&BinaryAddress> {
        self.stack[self.shown.get(number)?.physical].place.as_ref()
    }

    pub fn site(&self, number: usize) -> Site {
        let (Some(frame), Some(place)) = (self.shown.get(number), self.place(number)) else {
            return Site::default();
        };
        if frame.has_line {
            let meant = self.arrival.source.as_ref().filter(|_| number == 0);
            let meant = meant.filter(|_| frame.physical == 0);
            return self.atlas.site(place, frame.inlined_below, meant);
        }
        let name = || symbols::locate(&place.binary, place.offset, Vec::new()).1;
        let function = frame.call.clone().or_else(|| name().outer.function);
        Site {
            code: (frame.is_programs || function.is_none()).then(|| places::code_name(place)),
            function,
            ..Site::default()
        }
    }

    fn standing(&self, is_exact: bool) -> ThreadLocation {
        let number = if is_exact { 0 } else { self.usual() };
        let mut site = self.site(number);
        if is_exact {
            site.code = self.stack[0].place.as_ref().map(places::code_name);
        }
        let callee = |number| self.site(number).function.unwrap_or("a library".to_owned());
        ThreadLocation {
            site,
            inside: number.checked_sub(1).map(callee),
        }
    }

    /// How the stop's own address reads, which may differ from what the line table alone says.
    fn innermost_location(&self) -> Option<(CodeAddress, Location)> {
        let own = self
            .shown
            .iter()
            .take_while(|it| it.physical == 0 && it.has_line);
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

    pub fn evaluate<T>(&self, number: usize, work: impl FnOnce(&Context) -> T) -> T {
        let frame = self.shown.get(number);
        work(&Context {
            rank: self.rank,
            space: &self.space,
            frames: &self.stack,
            frame: frame.map_or(0, |frame| frame.physical),
            inlined_below: frame.map_or(0, |frame| frame.inlined_below),
            float_registers: &sys::float_registers(self.arrival.tid),
            thread_pointer: self.thread_pointer,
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

//! Putting back the frames that tail calls took off the stack.
//!
//! At -O2, a routine that ends in `MPI_Barrier(comm)` jumps there, and `MPI_Finalize` itself
//! ends in a jump. Without this, a report would lack the user's line or the call's name.

use whyhang_model::{ModuleRole, Trust};
use whyhang_target::arch::Registers;

use super::branches::{self, Call};
use super::{Frame, Unwinder};
use crate::address_space::AddressSpace;
use crate::binary::BinaryAddress;
use crate::demangle::without_clone_suffix;

const MAX_CHAIN: usize = 4;
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// How many functions one search may read.
const MAX_VISITS: usize = 64;

/// The functions through which `caller` reached `callee`, innermost first.
pub fn between(space: &AddressSpace, caller: &Frame, callee: &Frame) -> Vec<Frame> {
    let role = caller.place.as_ref().map(|place| place.binary.module.role);
    if caller.interrupted || !matches!(role, Some(ModuleRole::Program | ModuleRole::Library)) {
        return Vec::new();
    }
    let Some(Call::To(target)) = branches::call_before(space, caller.registers.pc()) else {
        return Vec::new();
    };
    let mut search = ChainSearch {
        space,
        callee,
        visits: 0,
    };
    // A stub that is being run has no symbol, and is on its way to the target.
    let in_stub = callee.place.as_ref().is_some_and(|place| {
        callee.interrupted && place.function().is_none() && Some(place.binary.module.role) == role
    });
    match in_stub {
        true => Vec::new(),
        false => search
            .chain(target, MAX_CHAIN)
            .map_or(Vec::new(), |c| c.frames),
    }
}

impl AddressSpace {
    /// As [`between`], for two frames of which only the return addresses are known.
    pub fn tail_calls_between(&self, caller: u64, callee: u64) -> Vec<Frame> {
        let (space, memory) = (self, &self.memory);
        let [caller, callee] = [caller, callee].map(|pc| {
            let registers = Registers::unknown(space.architecture()).with_frame(pc, 0);
            Unwinder { space, memory }.frame(registers, false, Trust::Cfi)
        });
        between(space, &caller, &callee)
    }
}

struct ChainSearch<'a> {
    space: &'a AddressSpace,
    callee: &'a Frame,
    visits: usize,
}

struct Chain {
    frames: Vec<Frame>,
    /// How near to the callee the known jumps lead.
    reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nowhere,
    /// Into the callee's library, where a jump through a pointer may do the rest.
    Library,
    Callee,
}

impl ChainSearch<'_> {
    /// The frames from the function at `start` down to the callee. None if none starts there.
    fn chain(&mut self, start: u64, depth: usize) -> Option<Chain> {
        let (frames, reach) = (Vec::new(), Reach::Callee);
        if self.callee.function_start() == Some(start) {
            return Some(Chain { frames, reach });
        }
        let place = self.space.place(start)?;
        let function = place.function().filter(|f| f.start == place.offset)?;
        let callee = self.callee.place.as_ref()?;
        let in_library = callee.binary.id == place.binary.id;
        // The cold part of a function is not another function.
        let name = without_clone_suffix(function.name);
        let is_part =
            |other: &[u8]| other.ends_with(b".cold") && without_clone_suffix(other) == name;
        if in_library && callee.function().is_some_and(|other| is_part(other.name)) {
            return Some(Chain { frames, reach });
        }

        self.visits += 1;
        let length = function.size.min(MAX_FUNCTION_BYTES) as usize;
        let code = place.code().get(..length).unwrap_or_default();
        let mut paths = Vec::new();
        if depth > 1 && self.visits < MAX_VISITS {
            for (at, target) in branches::jumps(self.space, start, code) {
                paths.extend(
                    self.chain(target, depth - 1)
                        .map(|chain| (at, target, chain)),
                );
            }
        }
        let is_programs = place.binary.module.role == ModuleRole::Program;
        let least = match in_library && !is_programs {
            true => Reach::Callee,
            false => Reach::Library,
        };
        let best = paths.iter().map(|path| path.2.reach).max();
        paths.retain(|path| Some(path.2.reach) == best && path.2.reach >= least);

        let (address, trust) = match paths[..] {
            [(at, ..)] => (at, Trust::TailCall),
            _ => (start, Trust::Callee),
        };
        let reach = match paths.first() {
            Some(path) => path.2.reach,
            None if in_library && !is_programs => Reach::Library,
            None => Reach::Nowhere,
        };
        let agree = paths.iter().all(|path| path.1 == paths[0].1);
        let onward = paths.pop().filter(|_| agree);
        let mut frames = onward.map_or(Vec::new(), |path| path.2.frames);
        frames.push(Frame {
            registers: Registers::unknown(self.callee.registers.architecture()),
            interrupted: false,
            trust,
            place: Some(BinaryAddress {
                offset: place.offset + (address - start),
                binary: place.binary.clone(),
            }),
            address,
            rule: None,
        });
        Some(Chain { frames, reach })
    }
}

//! How one frame has come to be the caller of the next: through which function, and which tail calls.

use std::rc::Rc;
use std::sync::Arc;

use whyhang_branches::machine_code::Callee;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_target::memory::Memory;

use super::{Activation, Position, Reader, Sources, is_in_library};
use crate::analysis::{Function, Point};

const MAX_TAIL_CALLS: u32 = 4;
/// A stub leads to a function. In a program that is not position-independent, it may be by another.
const MAX_STUBS: usize = 4;
/// A pointer may come from a caller that was itself called through one.
const MAX_OPEN_TARGETS: u32 = 4;

/// Where a call leads, behind any stubs.
#[derive(Clone)]
pub struct Target {
    /// None if it has never been made: the loader has not bound it.
    pub entry: Option<BinaryAddress>,
    pub address: u64,
}

impl<M: Memory> Reader<'_, M> {
    pub fn target(&self, caller: &Rc<Activation>) -> Option<Target> {
        if let Some(known) = caller.target.get() {
            return known.clone();
        }
        let callee = match caller.point {
            Point::Call(end) => caller.function.call_before(end)?,
            Point::TailCall(_, callee) => callee,
            Point::Instruction(_) => return None,
        };
        let address = match callee {
            Callee::Direct(address) => Some(address.wrapping_add(caller.bias)),
            Callee::Slot(slot) => self.view.memory.word(slot.wrapping_add(caller.bias)),
            // What a pointer leads to is checked against the next frame, so any copy will do.
            Callee::Unknown => {
                let (pointer, open) = (self.site(caller)?.target, self.open_targets.get());
                (open < MAX_OPEN_TARGETS).then(|| self.open_targets.set(open + 1))?;
                let reads = self.shared_reads.borrow().len();
                let target = self.number(caller, pointer, 64, Sources::POINTER);
                self.open_targets.set(open);
                self.shared_reads.borrow_mut().truncate(reads);
                target
            }
        };
        let target = address.and_then(|address| self.behind_stubs(address));
        caller.target.get_or_init(|| target).clone()
    }

    fn behind_stubs(&self, mut address: u64) -> Option<Target> {
        for _ in 0..MAX_STUBS {
            let place = self.view.space.place(address)?;
            let image = self.code.image(&place.binary);
            let slot = (self.may_decode(&place)).then(|| image.stub_slot(place.offset));
            let Some(slot) = slot.flatten() else {
                let entry = Some(place).filter(|place| !image.is_unbound(place.offset));
                return Some(Target { entry, address });
            };
            let bias = address.wrapping_sub(place.offset);
            address = self.view.memory.word(slot.wrapping_add(bias))?;
        }
        None
    }

    /// The calls and jumps in the program's own code by which `caller` may have reached a function
    /// that `is_goal`. None unless all of them are known.
    pub fn routes(
        &self,
        caller: &Rc<Activation>,
        is_goal: &impl Fn(&Target) -> Option<bool>,
    ) -> Option<Vec<Rc<Activation>>> {
        let (mut found, mut open) = (Vec::new(), vec![(Rc::clone(caller), 0)]);
        while let Some((caller, depth)) = open.pop() {
            self.step().filter(|()| depth <= MAX_TAIL_CALLS)?;
            let target = self.target(&caller)?;
            let Some(entry) = &target.entry else {
                continue;
            };
            let is_goal = is_goal(&target)?;
            if is_goal {
                found.push(Rc::clone(&caller));
            }
            let is_mpis = is_in_library(entry) || (is_goal && is_profiling_name(entry));
            // A function may also reach itself again, with other arguments.
            if !is_mpis {
                let exits = tail_calls(&caller, &target, self.function(entry)?);
                open.extend(exits.into_iter().map(|exit| (exit, depth + 1)));
            }
        }
        Some(found)
    }

    /// The runs of the function that `caller` has called, from which the next frame may have come.
    /// This goes into an open library, where no other jump leads to the same function.
    pub fn callees(&self, caller: &Rc<Activation>) -> Vec<Rc<Activation>> {
        let mut depths = 0..MAX_TAIL_CALLS;
        let found = depths.find_map(|depth| self.callees_within(caller, depth));
        found.unwrap_or_default()
    }

    fn callees_within(&self, caller: &Rc<Activation>, depth: u32) -> Option<Vec<Rc<Activation>>> {
        self.step()?;
        let (index, target) = (caller.inner_frame()?, self.target(caller)?);
        let entry = target.entry.as_ref()?;
        let (function, bias) = (self.function(entry)?, target.bias()?);
        if let Some(frame) = self.activation_in(Arc::clone(&function), index, bias) {
            return Some(vec![frame]);
        }
        let depth = depth.checked_sub(1)?;
        let mut exits = tail_calls(caller, &target, function);
        exits.retain(|exit| self.callees_within(exit, depth).is_some());
        Some(exits).filter(|exits| !exits.is_empty())
    }

    /// The calls and jumps that may have started the function of the frame at `index`.
    pub(super) fn callers(&self, own: &Activation, index: usize) -> Option<Vec<Rc<Activation>>> {
        let entry = own.function.entry.wrapping_add(own.bias);
        let caller = self.activation(index + 1)?;
        self.routes(&caller, &|target| Some(target.address == entry))
    }

    /// By the part's name. Where that is stripped, the call that has led there tells.
    pub(super) fn owner_of_cold_part(&self, index: usize) -> Option<Arc<Function>> {
        let outer = self.frames.get(index + 1)?.place.as_ref()?;
        let own = self.frames[index].place.as_ref()?;
        let named = own.function().and_then(|part| {
            let name = std::str::from_utf8(part.name).ok()?.strip_suffix(".cold")?;
            let (binary, offset) = (Arc::clone(&own.binary), own.binary.symbols().address(name)?);
            self.function(&BinaryAddress { binary, offset })
        });
        if let Some(function) = named.filter(|function| function.contains(own.offset)) {
            return Some(function);
        }
        let image = self.code.image(&outer.binary);
        let is_hot = image.is_entry(image.part_at(outer.offset)?.start);
        let caller = is_hot.then(|| self.activation(index + 1))??;
        let owner = |entry: &BinaryAddress| {
            let function = self
                .function(entry)
                .filter(|_| entry.binary.id == own.binary.id)?;
            function.contains(own.offset).then_some(function)
        };
        let routes = self.routes(&caller, &|it| {
            Some(it.entry.as_ref().and_then(owner).is_some())
        })?;
        owner(self.target(routes.first()?)?.entry.as_ref()?)
    }
}

impl Target {
    fn bias(&self) -> Option<u64> {
        Some(self.address.wrapping_sub(self.entry.as_ref()?.offset))
    }
}

/// Only MPI has such names, so they tell its functions where it is linked into the program.
pub fn is_profiling_name(place: &BinaryAddress) -> bool {
    (place.function()).is_some_and(|function| function.name.starts_with(b"PMPI_"))
}

fn tail_calls(
    caller: &Rc<Activation>,
    target: &Target,
    function: Arc<Function>,
) -> Vec<Rc<Activation>> {
    let bias = target.address.wrapping_sub(function.entry);
    let exit = |point| {
        let position = Position::CalledBy(Rc::clone(caller));
        Activation::new(Arc::clone(&function), bias, point, position)
    };
    function.tail_calls().map(exit).collect()
}

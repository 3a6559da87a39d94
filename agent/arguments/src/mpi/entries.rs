//! Finding where a thread has entered MPI, and by which function.

use std::rc::Rc;

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::unwind::{Frame, Stack};
use whyhang_model::ModuleRole;
use whyhang_target::memory::Memory;

use super::signature::{Binding, Language};
use crate::thread::{Activation, Reader, Target, is_in_library, is_profiling_name};

/// Between a Fortran binding and the C function that it calls.
const MAX_BINDING_FRAMES: usize = 4;

/// A call of an MPI function.
pub struct Entry {
    pub binding: Binding,
    /// The calls and jumps that may have made it. There are several if a function that has left
    /// the stack has several such jumps.
    pub callers: Vec<Rc<Activation>>,
}

/// Open MPI's components are libraries of their own, which a call may reach by tail calls alone.
fn is_mpis(place: &BinaryAddress) -> bool {
    let module = &place.binary.module;
    match module.role {
        ModuleRole::Mpi => true,
        ModuleRole::Runtime => module.name().starts_with("mca_"),
        ModuleRole::Program => is_profiling_name(place),
        _ => false,
    }
}

/// Whether it is worth looking for a call on this stack.
pub fn is_in_mpi(stack: &Stack) -> bool {
    stack.frames.iter().flat_map(|it| &it.place).any(is_mpis)
}

/// The innermost call from outside MPI, and the frame that has made it. MPI's calls of itself are
/// passed over, but not those of a callback or of a profiling tool.
pub fn of_program<M: Memory>(reader: &Reader<M>) -> Option<(usize, Entry)> {
    let all = &reader.view.stack.frames;
    let is_mpis = |frame: &Frame| frame.place.as_ref().is_some_and(is_mpis);
    let (innermost, outermost) = (
        all.iter().position(is_mpis)?,
        all.iter().rposition(is_mpis)?,
    );
    // Where MPI is linked into the program, only its outermost function has a telling name.
    let first = match is_in_library(all[outermost].place.as_ref()?) {
        true => innermost,
        false => outermost,
    };
    // MPI may use any library. Only one that is also above the call holds callbacks.
    let is_programs = |place: &BinaryAddress| {
        let mut above = all[outermost + 1..].iter().flat_map(|frame| &frame.place);
        !is_in_library(place) && above.any(|it| it.binary.id == place.binary.id)
    };
    let caller = (all[first + 1..].iter())
        .find(|frame| frame.registers.sp() != 0 && frame.place.as_ref().is_none_or(is_programs))?;
    let index = (reader.frames.iter()).position(|&frame| std::ptr::eq(frame, caller))?;
    Some((index, made_by(reader, index)?))
}

fn made_by<M: Memory>(reader: &Reader<M>, index: usize) -> Option<Entry> {
    // A function of MPI that is no call, such as one of C++'s bindings, may do anything.
    let is_call = |target: &Target| match target.entry.as_ref().filter(|it| is_mpis(it)) {
        Some(entry) => Binding::at(entry).map(|_| true),
        None => Some(false),
    };
    let mut callers = reader.routes(&reader.activation(index)?, &is_call)?;
    let entry = |caller: &Rc<Activation>| reader.target(caller)?.entry;
    let binding = |caller: &Rc<Activation>| Binding::at(&entry(caller)?);
    let is_ambiguous = |callers: &[_]| callers.iter().any(|it| binding(it) != binding(&callers[0]));
    if is_ambiguous(&callers) {
        let inner = reader.frames.get(index.checked_sub(1)?)?.place.as_ref()?;
        let is_inner = |entry: BinaryAddress| {
            let start = inner.function().map(|function| function.start);
            entry.binary.id == inner.binary.id && start == Some(entry.offset)
        };
        match callers.iter().any(|it| entry(it).is_some_and(is_inner)) {
            true => callers.retain(|it| entry(it).is_some_and(is_inner)),
            false => callers.retain(|it| !reader.callees(it).is_empty()),
        }
    }
    Some(Entry {
        binding: binding(callers.first()?).filter(|_| !is_ambiguous(&callers))?,
        callers,
    })
}

/// The call of the C function that an open library's Fortran binding has made for `outer`.
pub fn behind_binding<M: Memory>(reader: &Reader<M>, outer: &Entry) -> Option<Entry> {
    let mut callers = Vec::from_iter(outer.callers.first().cloned());
    for _ in 0..MAX_BINDING_FRAMES {
        let [caller] = &callers[..] else {
            return None;
        };
        callers = reader.callees(caller);
        let binding = |caller| Binding::at(&reader.target(caller)?.entry?);
        let found = binding(callers.first()?).filter(|it| it.language == Language::C);
        if let Some(found) = found {
            let is_same = callers
                .iter()
                .all(|it| binding(it).as_ref() == Some(&found));
            return (is_same && found.call == outer.binding.call).then_some(Entry {
                binding: found,
                callers,
            });
        }
    }
    None
}

//! Where in the program a call was made: its return address, or its whole call path.

use whyhang_recorder_abi::layout::MAX_PATH_FRAMES;

use crate::python;
use crate::record::{self, PathId, SharedState, ThreadSlot, with_state};
use crate::sys::{Arguments, Callers};

/// As `with_state`, with the path of the call that has these arguments.
#[inline(always)]
pub fn with_path<T>(
    thread: &ThreadSlot,
    arguments: &Arguments,
    mut work: impl FnMut(&mut SharedState, PathId) -> T,
) -> Option<T> {
    let callers = Callers::on(thread.stack(), arguments.return_place());
    let mut unwound = None;
    // One turn is enough for a stack that is known.
    loop {
        let done = with_state(
            #[inline(always)]
            |state| {
                let known = match (unwound, callers) {
                    (None, Some(callers)) => state.stacks.find(callers),
                    _ => unwound,
                };
                let Some(mut path) = known else {
                    return Some(None);
                };
                if python::is_running() {
                    path = below_python(state, path);
                }
                Some(Some(work(state, path)))
            },
        )?;
        match done {
            Some(_) => return done,
            None => unwound = Some(unwind(callers, arguments.return_address())?),
        }
    }
}

#[inline(never)]
fn below_python(state: &mut SharedState, native: PathId) -> PathId {
    let mut lines = [[0; 2]; MAX_PATH_FRAMES];
    match python::lines(&mut lines) {
        [] => native,
        lines => state.paths.below_python(native, lines),
    }
}

/// The native frames, up to the C library or the interpreter. The unwinder may take the loader's
/// lock, so it runs without ours.
#[cold]
fn unwind(callers: Option<Callers>, return_address: u64) -> Option<PathId> {
    let is_affordable = with_state(|state| Some(state.stacks.affords(MAX_PATH_FRAMES)))?;
    let callers = callers.filter(|_| is_affordable);
    let (mut frames, mut count) = ([(0, return_address); MAX_PATH_FRAMES], 1);
    if let Some(callers) = callers {
        let c_library = &record::addresses().c_library;
        callers.unwind(|offset, address| {
            let is_outside =
                c_library.contains(&(address as usize)) || python::is_interpreter(address);
            match frames.get_mut(count) {
                _ if offset == 0 => {}
                Some(place) if !is_outside => (*place, count) = ((offset, address), count + 1),
                _ => return false,
            }
            true
        });
    }
    let frames = frames.get(..count)?;
    with_state(|state| {
        let path = state.paths.of_native(frames.iter().map(|frame| frame.1));
        callers.and_then(|callers| state.stacks.insert(callers, frames, path));
        Some(path)
    })
}

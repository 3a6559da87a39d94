//! Recorded paths of calls, named as the stacks of threads are.

use whyhang_model::{CodeAddress, Frame, MpiCall, Symbols, Trust};

use super::frames::{self, Detail, ShownFrame};
use super::position::{Activity, Position};

/// The program's frames among `addresses`. Both run from outermost to innermost.
pub fn shown_frames<'a>(symbols: &'a Symbols, addresses: &[CodeAddress]) -> Vec<ShownFrame<'a>> {
    program_frames(symbols, &as_frames(symbols, addresses))
}

/// Where a thread stood when it made `call` by way of `addresses`.
pub fn position<'a>(
    symbols: &'a Symbols,
    addresses: &[CodeAddress],
    call: &MpiCall,
) -> Position<'a> {
    let frames = as_frames(symbols, addresses);
    let mut path = program_frames(symbols, &frames);
    if let Some(caller) = path.last_mut() {
        caller.correct_line(symbols, call);
    }
    Position {
        path,
        activity: Activity::InMpi(call.clone()),
        pickling: symbols.pickling_collective(&frames),
    }
}

fn program_frames<'a>(symbols: &'a Symbols, frames: &[Frame]) -> Vec<ShownFrame<'a>> {
    let mut path = frames::frames(symbols, frames, Detail::Program);
    let last = path.iter().rposition(ShownFrame::is_programs);
    path.truncate(last.map_or(0, |last| last + 1));
    path
}

fn as_frames(symbols: &Symbols, addresses: &[CodeAddress]) -> Vec<Frame> {
    let frame = |&address: &CodeAddress| {
        // A Python line's module is its source file.
        let source = symbols.location(address).outer.source.as_ref();
        let module = symbols.modules.get(&address.module);
        let trust = match source.zip(module) {
            Some((source, module)) if source.path == module.path => Trust::Python,
            _ => Trust::Cfi,
        };
        Frame { address, trust }
    };
    addresses.iter().map(frame).collect()
}

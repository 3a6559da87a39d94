//! The stacks that have been unwound, so that none is unwound twice.
//!
//! A return address and a stack depth do not tell a path: two callers with frames of one size reach
//! a wrapper at the same depth. But a return address tells the size of its frame, and so where the
//! next one lies. So a stack is known again by one load for each frame, in a tree whose roots are
//! the innermost frames.
#![allow(unsafe_code)]

use whyhang_recorder_containers::{Interner, Keyed, Zeroable};

use super::paths::PathId;
use crate::sys::Callers;

const MAX_FRAMES: usize = 1 << 15;
/// Unwinding a frame takes about a microsecond. A recursion may make a new path for each
/// call, so beyond a start, one frame may be unwound for this many calls.
const CALLS_PER_FRAME: u32 = 256;
const MAX_CREDIT: u32 = CALLS_PER_FRAME << 19;

#[derive(Clone, Copy)]
struct Frame {
    return_address: u64,
    /// The number of the frame that it has called; for the innermost, its place on the stack.
    callee: u64,
    /// Where its caller's return address lies. Zero at the end of a path.
    caller_offset: u32,
    /// The number of its latest caller; at the end of a path, the path.
    next: u16,
}

// SAFETY: it is made of plain numbers.
unsafe impl Zeroable for Frame {}

impl Keyed for Frame {
    #[inline(always)]
    fn key(&self) -> [u64; 2] {
        [self.return_address, self.callee]
    }
}

pub struct StackCache {
    frames: Interner<Frame, MAX_FRAMES>,
    /// In calls.
    credit: u32,
}

impl StackCache {
    pub const EMPTY: Self = Self {
        frames: Interner::EMPTY,
        credit: MAX_CREDIT,
    };

    #[inline(always)]
    pub fn find(&mut self, callers: Callers) -> Option<PathId> {
        self.credit = MAX_CREDIT.min(self.credit + 1);
        let mut number =
            (self.frames).find([callers.return_address(0)?, callers.start() as u64])?;
        loop {
            // Most callers were added right after their callee. Unlike a link, this guess lets
            // the processor load all frames at once.
            let frames = self.frames.items.get(usize::from(number)..)?;
            let ((mut frame, guesses), mut at) = (frames.split_first()?, u64::from(number));
            let mut guesses = guesses.iter();
            let address = loop {
                if frame.caller_offset == 0 {
                    return Some(PathId(frame.next));
                }
                let address = callers.return_address(frame.caller_offset)?;
                match guesses.next() {
                    Some(guess) if guess.return_address == address && guess.callee == at => {
                        (frame, at) = (guess, at + 1)
                    }
                    _ => break address,
                }
            };
            number = frame.next;
            if self.frames.items.get(usize::from(number))?.return_address != address {
                number = self.switch_caller(at as u16, address)?;
            }
        }
    }

    #[inline(never)]
    fn switch_caller(&mut self, callee: u16, address: u64) -> Option<u16> {
        let caller = self.frames.find([address, callee.into()])?;
        self.frames.items.get_mut(usize::from(callee))?.next = caller;
        Some(caller)
    }

    /// Whether a stack of this many frames may be unwound.
    pub fn affords(&self, frames: usize) -> bool {
        self.credit as usize >= frames * CALLS_PER_FRAME as usize
    }

    /// `frames` are the offsets and the return addresses, innermost first.
    pub fn insert(&mut self, callers: Callers, frames: &[(u32, u64)], path: PathId) -> Option<()> {
        // The unwinder goes through some of the recorder's frames too.
        let cost = (frames.len() as u32 + 4) * CALLS_PER_FRAME;
        self.credit = self.credit.saturating_sub(cost);
        if self.frames.room() < frames.len() {
            self.frames.clear();
        }
        let mut callee = None::<u16>;
        for (index, &(_, return_address)) in frames.iter().enumerate() {
            let (caller_offset, next) = frames.get(index + 1).map_or((0, path.0), |it| (it.0, 0));
            let number = self.frames.insert(Frame {
                return_address,
                callee: callee.map_or(callers.start() as u64, u64::from),
                caller_offset,
                next,
            })?;
            if let Some(callee) = callee.replace(number) {
                self.frames.items.get_mut(usize::from(callee))?.next = number;
            }
        }
        Some(())
    }
}

//! The thread and the frame that the user's commands act in.

use whyhang_model::debug::{FrameChoice, Refusal};
use whyhang_model::{CodeAddress, Location, MAX_FRAMES, Pid};

use crate::control::threads::Threads;
use crate::frames::{Frames, StopPosition};
use crate::program::RankProgram;

#[derive(Clone)]
pub struct Selection {
    /// A thread of the host. While a wave is selected, it is the one to go back to.
    pub thread: Pid,
    /// The frame of the selected thread or wave, if the user has chosen one.
    pub frame: Option<usize>,
    /// Of the thread whose stop was reported.
    pub position: Option<StopPosition>,
}

impl Selection {
    pub fn new(thread: Pid) -> Self {
        Self {
            thread,
            frame: None,
            position: None,
        }
    }

    pub fn select_thread(&mut self, tid: Pid) {
        if tid != self.thread {
            (self.thread, self.frame) = (tid, None);
        }
    }

    /// Moves from `current` among `count` frames, and gives the new frame's number.
    pub fn select_frame(
        &mut self,
        choice: FrameChoice,
        current: usize,
        count: usize,
    ) -> Result<usize, Refusal> {
        let last = count.saturating_sub(1);
        let number = match choice {
            FrameChoice::Number(number) if number as usize > last => {
                return Err(Refusal::NoSuchFrame { last });
            }
            FrameChoice::Number(number) => number as usize,
            FrameChoice::Outward(1..) if current == last => return Err(Refusal::OutermostFrame),
            FrameChoice::Outward(..=-1) if current == 0 => return Err(Refusal::InnermostFrame),
            FrameChoice::Outward(count) => current.saturating_add_signed(count as isize).min(last),
        };
        if choice != FrameChoice::Outward(0) {
            self.frame = Some(number);
        }
        Ok(number)
    }

    /// The frame that the user has chosen, if it is one of `count`.
    pub fn frame_among(&self, count: usize) -> Option<usize> {
        self.frame.filter(|&number| number < count)
    }

    /// Those of any thread, as its stop was reported. None unless the thread is stopped.
    pub fn frames_of(&self, tid: Pid, threads: &Threads, program: &RankProgram) -> Option<Frames> {
        let registers = threads.get(tid)?.registers()?;
        let known = (self.position.clone()).filter(|it| (it.tid, it.pc) == (tid, registers.pc()));
        let position = known.unwrap_or(StopPosition::at(tid, registers.pc()));
        Some(Frames::unwind(program, registers, &position, MAX_FRAMES))
    }

    /// See [`Frames::innermost_location`].
    pub fn stop_location(
        &self,
        threads: &Threads,
        program: &RankProgram,
    ) -> Option<(CodeAddress, Location)> {
        let position = self.position.as_ref()?;
        let registers = threads.get(position.tid)?.registers()?;
        Frames::unwind(program, registers, position, 1).innermost_location()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_stops_at_the_ends_of_the_stack_and_showing_chooses_nothing() {
        let mut selection = Selection::new(Pid(1));
        assert_eq!(selection.select_frame(FrameChoice::Outward(0), 1, 3), Ok(1));
        assert_eq!(selection.frame, None);
        assert_eq!(selection.select_frame(FrameChoice::Outward(9), 1, 3), Ok(2));
        for (choice, current, refusal) in [
            (FrameChoice::Outward(1), 2, Refusal::OutermostFrame),
            (FrameChoice::Outward(-1), 0, Refusal::InnermostFrame),
            (FrameChoice::Number(3), 0, Refusal::NoSuchFrame { last: 2 }),
        ] {
            assert_eq!(selection.select_frame(choice, current, 3), Err(refusal));
        }
        assert_eq!(selection.frame, Some(2));
    }
}

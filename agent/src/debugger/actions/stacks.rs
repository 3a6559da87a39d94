//! The frames of a rank's threads, for an editor's list of threads.

use whyhang_debugger::control::thread::Thread;
use whyhang_model::debug::{Fact, Refusal, Site, Stack};

use crate::debugger::rank::TracedRank;

/// Threads that run none of the user's code are left out, unless they are selected.
pub fn describe_all(rank: &mut TracedRank) -> Result<Vec<Fact>, Refusal> {
    rank.run.check_held()?;
    let mut stacks = Vec::from_iter(of_selected_wave(rank));
    let threads = rank.run.threads.stopped();
    stacks.extend(threads.filter_map(|thread| of_thread(rank, thread)));
    Ok(stacks)
}

fn of_thread(rank: &TracedRank, thread: &Thread) -> Option<Fact> {
    let frames = rank.frames(thread.tid)?;
    let is_current = rank.selected_thread() == Some(thread.tid);
    let is_users = thread.number == 1 || frames.logical.iter().any(|frame| frame.has_line);
    let describe = || Stack {
        thread: thread.number,
        frames: Vec::from_iter((0..frames.logical.len()).map(|number| brief(frames.site(number)))),
        default_frame: frames.default_frame() as u32,
        is_in_mpi: frames.is_in_mpi(),
    };
    let stack = (is_current || is_users).then(describe)?;
    Some(Fact::Stack { stack, is_current })
}

fn of_selected_wave(rank: &mut TracedRank) -> Option<Fact> {
    let thread = rank.waves.selected_number()?;
    let found = (rank.waves).selected_frame(&rank.run, &rank.selection, &rank.program.sources);
    let stack = Stack {
        thread,
        frames: Vec::from_iter(found.ok()?.0.into_iter().map(|frame| brief(frame.site))),
        ..Stack::default()
    };
    let is_current = true;
    Some(Fact::Stack { stack, is_current })
}

/// Ranks in one function without lines are at the same place, whatever the instruction.
fn brief(site: Site) -> Site {
    Site {
        text: None,
        code: site.code.filter(|_| site.function.is_none()),
        ..site
    }
}

//! Listing and selecting threads, waves and frames.

use whyhang_debugger::control::thread::Thread;
use whyhang_model::debug::{Fact, FrameChoice, Refusal};
use whyhang_target::process::task::Stat;

use crate::debugger::rank::TracedRank;

/// Without a number, it only describes the selected one.
pub fn select_thread(rank: &mut TracedRank, number: Option<u32>) -> Result<Option<Fact>, Refusal> {
    rank.run.check_held()?;
    let wave = number.map_or(rank.waves.selected(), |it| rank.waves.with_number(it));
    if let Some(wave) = wave {
        rank.waves.select(Some(wave), &mut rank.selection);
        return Ok(rank.waves.describe(wave, &rank.run, &rank.program.sources));
    }
    let is_meant =
        |it: &&Thread| number.map_or(it.tid == rank.selection.thread, |n| n == it.number);
    let thread = rank
        .run
        .threads
        .stopped()
        .find(is_meant)
        .ok_or(Refusal::NoSuchThread)?;
    rank.waves.select(None, &mut rank.selection);
    rank.selection.select_thread(thread.tid);
    Ok(Some(describe_thread(rank, thread)))
}

pub fn select_frame(rank: &mut TracedRank, choice: FrameChoice) -> Result<Fact, Refusal> {
    let (number, site) = if rank.waves.selected().is_some() {
        let (mut frames, current) =
            (rank.waves).selected_frame(&rank.run, &rank.selection, &rank.program.sources)?;
        let number = rank.selection.select_frame(choice, current, frames.len())?;
        (number, frames.remove(number).site)
    } else {
        let (frames, current) = rank.selected_frame()?;
        let number = rank
            .selection
            .select_frame(choice, current, frames.logical.len())?;
        (number, frames.site(number))
    };
    let number = number as u32;
    Ok(Fact::Frame { number, site })
}

pub fn describe_all(rank: &mut TracedRank) -> Vec<Fact> {
    let waves = rank
        .waves
        .describe_all(&mut rank.run, &rank.program.sources);
    let threads = rank
        .run
        .threads
        .stopped()
        .map(|it| describe_thread(rank, it));
    threads.chain(waves).collect()
}

fn describe_thread(rank: &TracedRank, thread: &Thread) -> Fact {
    let stat = Stat::read(&format!("/proc/{}/task/{}/stat", thread.pid, thread.tid));
    let location = rank.frames(thread.tid).map(|it| it.location(false));
    Fact::Thread {
        number: thread.number,
        is_current: rank.selected_thread() == Some(thread.tid),
        name: stat.map(|stat| stat.name).unwrap_or_default(),
        location: location.unwrap_or_default(),
    }
}

pub fn describe_process(rank: &TracedRank) -> Fact {
    let pid = rank.program.process.pid;
    let host = nix::unistd::gethostname().unwrap_or_default();
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    Fact::Process {
        host: host.to_string_lossy().into_owned(),
        pid,
        program: program.display().to_string(),
    }
}

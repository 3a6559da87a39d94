//! Attaching, one suspension of all queues, and leaving.
//!
//! When a debugger dies, the driver resumes the queues but leaves each wave as the save area has
//! it. So no halt may ever get there. The library keeps its changes to waves in a cache until a
//! queue is resumed, and here that happens only after detaching has undone them. For the same
//! reason waves are not made to halt at launch; a suspended queue launches none anyway.

use std::collections::HashSet;

use whyhang_model::gap::AmdError;

use super::AgentLink;
use crate::amd::library::queries::*;
use crate::amd::library::waves::StoppedWave;
use crate::amd::library::{DbgapiResult, Debuggee, Library, Status, describe, why_no_agents};
use crate::amd::link::RawWaves;

pub fn read(
    library: &Library,
    debuggee: Debuggee,
    agent: &mut AgentLink,
) -> Result<RawWaves, AmdError> {
    let is_live = matches!(debuggee, Debuggee::Process(..));
    library.attach(Box::leak(Box::new(debuggee)))?;
    if !is_live {
        take_events(library)?;
        return describe(library, &stop_all(library)?, agent)?.ok_or(AmdError::NoGpuState);
    }
    let reading = read_live(library, agent).map_err(AmdError::from);
    // If this fails, the driver resumes the queues when our process ends.
    let _ = library.detach();
    reading?.ok_or_else(why_no_agents)
}

fn read_live(library: &Library, agent: &mut AgentLink) -> DbgapiResult<Option<RawWaves>> {
    library.allow_progress(false)?;
    let stopped_before = take_events(library)?;
    let waves = stop_all(library)?;
    let reading = describe(library, &waves, agent);
    for wave in &waves {
        // While we are attached, the driver tells us of a fault and not the runtime. An earlier
        // fault is left alone, unless it is a trap that detaching would resume.
        let exceptions = wave.exceptions();
        if exceptions != 0 && (!stopped_before.contains(&wave.handle) || wave.is_resumable()) {
            library.pass_on(wave.handle, exceptions)?;
        }
    }
    reading
}

/// Gives the waves that have stopped. A runtime that is starting waits until its event is taken.
fn take_events(library: &Library) -> DbgapiResult<HashSet<u64>> {
    let mut stopped = HashSet::new();
    while let Some((event, kind)) = library.next_event()? {
        if kind == WAVE_STOP_EVENT {
            stopped.insert(library.get(event, EVENT_WAVE)?);
        }
        let is_restricted =
            kind == RUNTIME_EVENT && library.get(event, EVENT_RUNTIME_STATE)? == RUNTIME_RESTRICTED;
        library.finish_event(event)?;
        if is_restricted {
            return Err(Status::RESTRICTION);
        }
    }
    Ok(stopped)
}

fn stop_all(library: &Library) -> DbgapiResult<Vec<StoppedWave>> {
    // Listing the waves is what suspends the queues.
    let waves = library.list(HandleKind::Wave)?;
    take_events(library)?;
    for &wave in &waves {
        if library.get(wave, WAVE_STATE)? != WAVE_STOPPED {
            library.stop(wave)?;
        }
    }
    take_events(library)?;
    waves
        .into_iter()
        .map(|wave| StoppedWave::read(library, wave))
        .collect()
}

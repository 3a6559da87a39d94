//! The agent's side of one tracer's work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use whyhang_debuginfo::demangle;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::gap::AmdError;
use whyhang_model::{CodeAddress, Frame, GpuTable, ModuleId, Pid, Trust, Wave};
use whyhang_protocol::child_link::{ChildFailure, ChildLink};
use whyhang_target::process::child::ChildProcess;
use whyhang_target::process::owner::Owner;

use super::code_objects::{CodeObjectCache, CodeObjects, CodeOrigin};
use super::library::CodeSource;
use super::link::{RawWaves, TracerMessage, TracerRequest};

/// Most of it is for loading the library and its LLVM, during which the rank is not touched.
pub const TRACER_TIMEOUT: Duration = Duration::from_secs(25);

/// What was learnt about one rank.
#[derive(Default)]
pub struct RankWaves {
    pub waves: BTreeMap<Wave, u64>,
    pub tables: Vec<GpuTable>,
    pub errors: BTreeSet<AmdError>,
    pub wanted: SymbolRequests,
    pub modules: BTreeSet<ModuleId>,
}

impl RankWaves {
    /// The tracer runs as the owner of `pid`, with its search path.
    pub fn run(
        request: &TracerRequest,
        pid: Pid,
        origin: CodeOrigin,
        store: &Arc<CodeObjectCache>,
    ) -> Result<Self, AmdError> {
        let mut objects = CodeObjects::new(origin, store);
        let reading = run_tracer(request, pid, &mut objects)?;
        Ok(Self::of(reading, &mut objects))
    }

    pub fn of(reading: RawWaves, objects: &mut CodeObjects) -> Self {
        let mut rank_waves = Self {
            tables: reading.tables,
            errors: reading.errors.into_iter().collect(),
            ..Self::default()
        };
        for (raw, count) in reading.waves {
            let frames = raw
                .addresses
                .iter()
                .enumerate()
                .rev()
                .map(|(depth, &address)| Frame {
                    address: rank_waves.resolve(objects, address),
                    trust: if depth == 0 {
                        Trust::Registers
                    } else {
                        Trust::Cfi
                    },
                });
            let wave = Wave {
                frames: frames.collect(),
                kernel: raw.kernel.map(|entry| rank_waves.resolve(objects, entry)),
                is_cut_short: raw.is_cut_short,
                is_divergent: raw.is_divergent,
                state: raw.state,
            };
            let total = rank_waves.waves.entry(wave).or_default();
            *total = total.saturating_add(count);
        }
        if let Some((mut table, entries)) = reading.dispatches {
            for (row, entry) in table.rows.iter_mut().zip(entries) {
                row.push(kernel_name(objects, entry).unwrap_or(format!("{entry:#018x}")));
            }
            rank_waves.tables.push(table);
        }
        rank_waves
    }

    fn resolve(&mut self, objects: &mut CodeObjects, address: u64) -> CodeAddress {
        match objects.place(address, &[]) {
            Ok(place) => {
                self.wanted.add(&place);
                self.modules.insert(place.binary.id);
                place.address()
            }
            Err(error) => {
                self.errors.insert(error);
                CodeAddress {
                    module: ModuleId::UNKNOWN,
                    offset: objects.offset(address),
                }
            }
        }
    }
}

fn run_tracer(
    request: &TracerRequest,
    pid: Pid,
    objects: &mut CodeObjects,
) -> Result<RawWaves, AmdError> {
    let deadline = Instant::now() + TRACER_TIMEOUT;
    let owner = Owner::of(pid).ok_or(AmdError::Exited)?;
    let started = ChildProcess::spawn("gpu-tracer", &owner, pid);
    let (mut process, socket) = started.map_err(|error| AmdError::NotStarted(error.to_string()))?;
    let mut tracer = ChildLink::new(socket, move || process.end()).map_err(tracer_error)?;
    tracer.send(request).map_err(tracer_error)?;
    loop {
        let remaining = deadline.saturating_duration_since(Instant::now());
        match tracer.receive(remaining).map_err(tracer_error)? {
            TracerMessage::Objects(uris) => objects.learn(uris),
            TracerMessage::Lookup(address, code) => tracer
                .send(&objects.look_up(address, code))
                .map_err(tracer_error)?,
            TracerMessage::Done(result) => return result,
        }
    }
}

fn tracer_error(failure: ChildFailure) -> AmdError {
    tracing::debug!(?failure, "the GPU tracer failed");
    match (failure.signal(), failure) {
        (_, ChildFailure::NotStarted(error)) => AmdError::NotStarted(error.to_string()),
        (_, ChildFailure::TimedOut) | (Some(Signal::SIGALRM), _) => AmdError::TimedOut,
        (signal, ChildFailure::Died(_)) => AmdError::Crashed(signal.map(|it| it.to_string())),
    }
}

pub fn kernel_name(objects: &mut CodeObjects, entry: u64) -> Option<String> {
    let place = objects.place(entry, &[]).ok()?;
    let symbol = String::from_utf8_lossy(place.function()?.name);
    Some(demangle::readable(&symbol, false))
}

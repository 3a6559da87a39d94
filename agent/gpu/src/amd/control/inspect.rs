//! What can be seen of paused waves.

use std::collections::BTreeMap;
use std::sync::Arc;

use whyhang_debuginfo::binary::{Binary, BinaryAddress};
use whyhang_model::{GpuTable, WaveId};

use super::halts::{BREAKPOINT, HaltReason};
use super::{AmdError, Gpu};
use crate::amd::library::queries::*;
use crate::amd::library::waves::StoppedWave;
use crate::amd::library::{CodeSource, DbgapiResult, tables, waves};
use crate::amd::link::RawWaves;
use crate::amd::rank_waves::RankWaves;
use crate::amd::unwind::STACK_POINTER;
use crate::amd::{library, link};

/// The code objects that can be read, each with its load address.
pub type LoadedCode = Vec<(u64, Arc<Binary>)>;

pub struct StackFrame {
    /// Of the instruction that runs or calls.
    pub address: u64,
    pub place: Option<BinaryAddress>,
}

impl Gpu {
    /// The handles, from the oldest on.
    pub fn waves(&self) -> Vec<u64> {
        self.halts.keys().copied().collect()
    }

    pub fn id(&self, wave: u64) -> Result<WaveId, AmdError> {
        Ok(tables::wave(&self.library, wave)?)
    }

    pub fn architecture(&self, wave: u64) -> Result<String, AmdError> {
        let agent = self.library.get(wave, WAVE_AGENT)?;
        Ok(tables::architecture(&self.library, agent))
    }

    pub fn code(&mut self) -> LoadedCode {
        let starts = Vec::from_iter(self.objects.uris.keys().copied());
        let load = |start| Some((start, self.objects.binary(start).ok()?));
        starts.into_iter().filter_map(load).collect()
    }

    pub fn top(&mut self, wave: u64) -> Result<StackFrame, AmdError> {
        Ok(self.frame(self.library.get(wave, WAVE_PC)?))
    }

    /// Innermost first.
    pub fn stack(&mut self, wave: u64) -> Result<Vec<StackFrame>, AmdError> {
        let addresses = match self.is_paused {
            true => waves::stack(&self.library, wave, &mut self.objects)?,
            false => waves::stack(&self.library, wave, &mut UncheckedCode(&mut self.objects))?,
        };
        Ok(addresses.into_iter().map(|at| self.frame(at)).collect())
    }

    pub fn frame(&mut self, address: u64) -> StackFrame {
        let place = self.objects.place(address, &[]).ok();
        StackFrame { address, place }
    }

    /// The stack grows upward.
    pub fn stack_pointer(&self, wave: u64) -> Option<u32> {
        let (architecture, mut bytes) = (self.library.get(wave, WAVE_ARCHITECTURE).ok()?, [0; 4]);
        (self
            .library
            .read_register(wave, architecture, STACK_POINTER, 0, &mut bytes))
        .ok()?;
        Some(u32::from_le_bytes(bytes))
    }

    /// Where the instruction at `address` returns to, if it is a call.
    pub fn return_address(&self, wave: u64, address: u64) -> Option<u64> {
        let architecture = self.library.get(wave, WAVE_ARCHITECTURE).ok()?;
        let code = self
            .traps
            .original(address)
            .or_else(|| self.traps.word(address))?;
        address.checked_add(self.library.call_length(architecture, address, &code)?)
    }

    /// Agents, queues and dispatches.
    pub fn tables(&mut self) -> Result<Vec<GpuTable>, AmdError> {
        let (agents, mut reading) = (self.library.list(HandleKind::Agent)?, RawWaves::default());
        tables::describe(&self.library, &agents, &[], &mut reading)?;
        Ok(RankWaves::of(reading, &mut self.objects).tables)
    }

    pub fn inquire(&mut self) -> Result<RankWaves, AmdError> {
        let waves = self.halts.iter().map(|(&wave, halt)| {
            let is_faulted = matches!(halt, HaltReason::Faulted(..) | HaltReason::Dead);
            Ok(
                StoppedWave::read(&self.library, wave)?.without(if is_faulted {
                    0
                } else {
                    BREAKPOINT
                }),
            )
        });
        let waves = waves.collect::<DbgapiResult<Vec<_>>>()?;
        let reading = library::describe(&self.library, &waves, &mut self.objects)?;
        Ok(RankWaves::of(
            reading.ok_or(AmdError::NoAgents)?,
            &mut self.objects,
        ))
    }
}

/// While waves run, our breakpoints make the code differ from its file.
struct UncheckedCode<'a>(&'a mut dyn CodeSource);

impl CodeSource for UncheckedCode<'_> {
    fn learn(&mut self, uris: BTreeMap<u64, String>) {
        self.0.learn(uris);
    }

    fn look_up(&mut self, address: u64, _: Vec<u8>) -> link::CodeLookup {
        self.0.look_up(address, Vec::new())
    }
}

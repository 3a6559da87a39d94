//! Stopping, stepping and breaking the waves of a rank, for `whyhang debug`.
//!
//! The driver serves only the thread that traces the rank, so all of this runs on that thread, with
//! the library in the agent itself. While a rank is stopped, its queues are suspended and its code
//! holds no breakpoint.

mod halts;
mod inspect;
mod running;
mod traps;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::Pid;
pub use whyhang_model::gap::AmdError;
use whyhang_target::sync::lock;

use self::halts::HaltReason;
pub use self::inspect::{LoadedCode, StackFrame};
use self::running::SingleStep;
pub use self::running::{RunPlan, WaveStepper, WaveStop, WaveStopReason};
use self::traps::Traps;
pub use super::code_objects::CodeObjectCache;
use super::code_objects::{CodeObjects, CodeOrigin};
pub use super::host_waves::HostWaves;
use super::libraries;
use super::library::queries::*;
use super::library::waves::StoppedWave;
use super::library::{self, Debuggee, Library, tables};
use crate::runtime::is_amds_runtime;

/// The GPUs of one rank. Dropping it lets them go.
pub struct Gpu {
    library: Library,
    debuggee: &'static Debuggee,
    notifier: File,
    objects: CodeObjects,
    traps: Traps,
    /// The user's breakpoints, which are among the traps while the rank runs.
    breakpoints: BTreeSet<u64>,
    /// The waves that are stopped, and those that are making a single step.
    halts: BTreeMap<u64, HaltReason>,
    steps: HashMap<u64, SingleStep>,
    /// What the waves do whenever they are not paused.
    plan: RunPlan,
    is_paused: bool,
    has_reported_fault: bool,
    /// One bad pointer can fault every wave, and one report is enough.
    passes_faults_on: bool,
    /// A runtime that is starting waits until these are finished.
    runtime_events: Vec<u64>,
}

pub fn has_runtime(space: &AddressSpace) -> bool {
    (space.maps.code()).any(|(_, file)| is_amds_runtime(&file.name()))
}

impl Gpu {
    /// This thread must trace the main thread of `pid`. The waves are left paused.
    pub fn attach(
        pid: Pid,
        space: &AddressSpace,
        store: &Arc<CodeObjectCache>,
    ) -> Result<Self, AmdError> {
        let origin = CodeOrigin::rank(space.clone());
        let folder = std::fs::metadata(format!("/proc/{pid}")).map_err(|_| AmdError::Exited)?;
        let library = match folder.uid() == nix::unistd::geteuid().as_raw() {
            true => library::load(&libraries::candidates(&origin))?,
            false => library::load(&libraries::own()).map_err(|error| match error {
                AmdError::NoLibrary => AmdError::NoOwnLibrary,
                other => other,
            })?,
        };
        let traps = Traps::new(pid).map_err(|_| AmdError::Untraceable)?;
        let debuggee = &*Box::leak(Box::new(Debuggee::Process(pid, Default::default())));
        library.attach(debuggee)?;
        let notifier = library.notifier().inspect_err(|_| library.abandon())?;
        let mut gpu = Self {
            library,
            debuggee,
            notifier: notifier.into(),
            objects: CodeObjects::new(origin, store),
            traps,
            breakpoints: BTreeSet::new(),
            halts: BTreeMap::new(),
            steps: HashMap::new(),
            plan: RunPlan::default(),
            is_paused: false,
            has_reported_fault: false,
            passes_faults_on: false,
            runtime_events: Vec::new(),
        };
        gpu.library.allow_progress(false)?;
        gpu.take_events()?;
        // The runtime knows of an earlier fault. A plain trap, though, would be resumed by detaching.
        for (&wave, halt) in &mut gpu.halts {
            if !StoppedWave::read(&gpu.library, wave)?.is_resumable()
                && *halt != HaltReason::DebugTrap
            {
                *halt = HaltReason::Dead;
            }
        }
        if gpu.library.list(HandleKind::Agent)?.is_empty() {
            return Err(library::why_no_agents());
        }
        gpu.refresh_code_objects()?;
        gpu.pause()?;
        Ok(gpu)
    }

    /// When it has bytes, [`Self::is_poll_due`] is true.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.notifier.as_fd()
    }

    /// Where the library wants to hear of the host's threads.
    pub fn host_breakpoints(&self) -> Vec<u64> {
        self.requested_breakpoints().into_values().collect()
    }

    pub fn is_runtime_waiting(&self) -> bool {
        !self.runtime_events.is_empty()
    }

    /// Call it once the host's breakpoints are in place, or the first code would be loaded unseen.
    pub fn let_runtime_start(&mut self) -> Result<(), AmdError> {
        let mut events = self.runtime_events.drain(..);
        Ok(events.try_for_each(|event| self.library.finish_event(event))?)
    }

    fn requested_breakpoints(&self) -> BTreeMap<u64, u64> {
        match self.debuggee {
            Debuggee::Process(_, breakpoints) => lock(breakpoints).clone(),
            Debuggee::Core(_) => BTreeMap::new(),
        }
    }

    /// For a host thread that has come to `address`. Says whether code objects have come or gone.
    /// Call [`Self::resume`] before the thread runs again.
    pub fn report_host_breakpoint(&mut self, address: u64) -> Result<bool, AmdError> {
        let Some((id, _)) = self
            .requested_breakpoints()
            .into_iter()
            .find(|&(_, at)| at == address)
        else {
            return Ok(false);
        };
        self.library.allow_progress(false)?;
        self.library.report_hit(id)?;
        Ok(self.take_events()?)
    }

    /// The architecture of a GPU that scheduler locking can deadlock.
    pub fn unlockable(&self) -> Option<String> {
        let agents = self.library.list(HandleKind::Agent).ok()?.into_iter();
        let mut names = agents.map(|agent| tables::architecture(&self.library, agent));
        names.find(|name| precedes_gfx90a(name))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // A wave that has hit a breakpoint has to be set back before the breakpoint goes.
        let _ = self.pause().and_then(|()| Ok(self.pass_on_faults()?));
        self.traps.remove_all();
        let _ = self.let_runtime_start();
        // Even after a fatal error, this is the only way to resume the stopped waves.
        self.library.abandon();
    }
}

/// The last two characters of a name are its minor version and stepping, in hexadecimal.
fn precedes_gfx90a(name: &str) -> bool {
    let version = name
        .strip_prefix("gfx")
        .map(|digits| u32::from_str_radix(digits, 16));
    matches!(version, Some(Ok(..0x90a)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn architectures_are_ordered_by_their_versions() {
        let names = ["gfx900", "gfx908", "gfx90a", "gfx942", "gfx1030", "unknown"];
        assert_eq!(
            names.map(super::precedes_gfx90a),
            [true, true, false, false, false, false]
        );
    }
}

//! Format 1's threads, GPU waves and symbols.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::frozen::{Map, Migrate, frozen_enums, frozen_structs, frozen_wrappers};
use super::ranks::RankSet;

const MAX_SHARED_FRAMES: u8 = 64;

frozen_wrappers! {
    ModuleId([u8; 8]) => crate::ModuleId = |bytes| crate::ModuleId(u64::from_le_bytes(bytes));
    MpiCall(String) => crate::MpiCall = crate::MpiCall::from_saved_name;
}

frozen_structs! {
    Frame => crate::Frame { address: CodeAddress, trust: Trust }
    Python => crate::Python {
        gil: Option<Gil>,
        ending: Option<Box<Ending>>,
        handled: Option<Box<Handled>>,
    }
    Handled => crate::HandledException {
        class: String,
        message: String,
        raised_at: Option<SourceLine>,
    }

    Gpus => crate::Gpus {
        read: RankSet,
        waves: Map<(Wave, u64), RankSet>,
        tables: Map<GpuTable, RankSet>,
    }
    Wave => crate::Wave {
        kernel: Option<CodeAddress>,
        frames: Vec<Frame>,
        is_cut_short: bool,
        is_divergent: bool,
        state: WaveState,
    }
    GpuTable => crate::GpuTable {
        order: u8,
        title: String,
        columns: Vec<String>,
        rows: Vec<Vec<String>>,
    }

    Symbols => crate::Symbols {
        modules: Map<ModuleId, Module>,
        locations: Map<CodeAddress, Location>,
        excerpts: Map<SourceLine, String>,
        call_lines: Map<SourceLine, Map<MpiCall, SourceLine>>,
    }
    Module => crate::Module { path: String, build_id: Vec<u8>, role: ModuleRole }
    CodeAddress => crate::CodeAddress { module: ModuleId, offset: u64 }
    SourceLine => crate::SourceLine { path: String, line: u32 }
    SourceFrame => crate::SourceFrame { source: Option<SourceLine>, function: Option<String> }
    Location => crate::Location { outer: SourceFrame, inlined: Vec<SourceFrame> }
}

frozen_enums! {
    Trust => crate::Trust { Registers, Cfi, TailCall, Callee, FramePointer, Scan, Python }
    Gil => crate::Gil { Released, Awaited, Held }
    Ending => crate::PythonEnding {
        Exception { class: String, message: String },
        Failure,
        Exit(status: i32),
    }
    ThreadState => crate::ThreadState {
        Running,
        Sleeping,
        Stopped,
        Uninterruptible { kernel_function: Option<String> },
    }
    Motion => crate::Motion { Unknown, Still, Busy, Polling, Waiting, Progressing }
    WaveState => crate::WaveState { Running, AtBarrier, Faulted(fault: String) }
    ModuleRole => crate::ModuleRole { Program, Library, Mpi, Runtime, Interpreter }
}

#[derive(Deserialize)]
pub struct ThreadRow {
    is_main: bool,
    /// How many of the outermost frames are those of the row before.
    shared_frames: u8,
    own_frames: Vec<Frame>,
    state: ThreadState,
    motion: Motion,
    python: Option<Python>,
    copies: u32,
    ranks: RankSet,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<ThreadRow>")]
pub struct Threads(Vec<((crate::Thread, u32), crate::RankSet)>);

impl TryFrom<Vec<ThreadRow>> for Threads {
    type Error = &'static str;

    fn try_from(rows: Vec<ThreadRow>) -> Result<Self, Self::Error> {
        let mut threads = Self(Vec::with_capacity(rows.len()));
        for row in rows {
            let previous = (threads.0.last()).map_or(&[][..], |((thread, _), _)| &thread.frames);
            let shared = (previous.get(..row.shared_frames.into()))
                .filter(|_| row.shared_frames <= MAX_SHARED_FRAMES)
                .ok_or("a stack shares frames that are not there")?;
            let thread = crate::Thread {
                is_main: row.is_main,
                frames: [shared, &row.own_frames.migrate()].concat(),
                state: row.state.migrate(),
                motion: row.motion.migrate(),
                python: row.python.migrate(),
            };
            threads.0.push(((thread, row.copies), row.ranks.migrate()));
        }
        Ok(threads)
    }
}

impl Migrate for Threads {
    type Live = BTreeMap<(crate::Thread, u32), crate::RankSet>;

    fn migrate(self) -> Self::Live {
        BTreeMap::from_iter(self.0)
    }
}

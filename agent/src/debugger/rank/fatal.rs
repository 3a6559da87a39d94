//! Stopping a rank where it would end the job: at a fatal MPI error, and at an early exit.
//!
//! An exit is judged in `_exit`, after the program's handlers and destructors, since one of those
//! may still finalize MPI. The stack is whole until then.

use std::collections::BTreeMap;

use whyhang_debugger::program::RankProgram;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_debuginfo::binary::role::{self, is_recorder_file};
use whyhang_debuginfo::unwind::{self, Frame};
use whyhang_model::debug::Fatality;
use whyhang_model::{EarlierFailureKind, ModuleRole, MpiError, Pid};
use whyhang_recorder_abi::layout::{FORTRAN_REMARKS, MESSAGE_BYTES, RecordHeader, RecordedError};
use whyhang_target::arch::{Registers, debugging};
use whyhang_target::memory::Memory;
use whyhang_target::process::maps::MappedFile;

use crate::discovery::environment::Environment;
use crate::mpi::record::{RecordSummary, errors};
use crate::sampling::earlier_failures::{fortran_ending_in, text_of};

const OPEN_MPI_HANDLERS: [&str; 7] = [
    "ompi_mpi_errors_are_fatal_comm_handler",
    "ompi_mpi_errors_are_fatal_win_handler",
    "ompi_mpi_errors_are_fatal_file_handler",
    "ompi_mpi_errors_are_fatal_instance_handler",
    "ompi_mpi_errors_abort_comm_handler",
    "ompi_mpi_errors_abort_win_handler",
    "ompi_mpi_errors_abort_file_handler",
];
/// MPICH's handlers are hidden, but it prints its message before it has the job killed.
const MPICH_PRINTERS: [(&str, Hook); 3] = [
    ("fputs", Hook::MpichText),
    ("fprintf", Hook::MpichFormat(1)),
    ("__fprintf_chk", Hook::MpichFormat(2)),
];
/// The value of `ompi_mpi_state` between the end of `MPI_Init` and the start of `MPI_Finalize`.
const OPEN_MPI_RUNS: i32 = 2;
/// From that release on, the connection to the launcher may outlive `MPI_Finalize`.
const SINCE_MPICH_4_1: &str = "MPIX_Stream_create";
/// How the names of calls begin that do not show that the world is running.
const NEED_NO_MPI: [&str; 8] = [
    "Init",
    "Finalized",
    "Get_",
    "Wti",
    "T_",
    "Session_",
    "Info_",
    "Error_",
];
const STANDARD_ERROR: i32 = 2;
const MAX_MESSAGE_PIECES: u64 = 16;

#[derive(Clone, Copy)]
enum Hook {
    Exit,
    Finalize,
    /// libgfortran prints each of its messages with one `writev`.
    FortranMessage,
    /// The recorder has noted an error of MPI's.
    RecordedError,
    OpenMpiHandler,
    MpichText,
    /// With the position of the format.
    MpichFormat(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum MpiState {
    NotStarted,
    Running,
    Finalized,
    /// It has not been finalized since we came, but may have been before.
    Unknown,
}

#[derive(Default)]
pub struct FatalStops {
    hooks: BTreeMap<u64, Hook>,
    /// What the calls show that the rank has been seen in.
    seen: Option<MpiState>,
    fortran_message: Option<String>,
    /// It has had its stop. The way out may pass more hooks, and raise a signal.
    pub is_dying: bool,
    /// The thread and the address of the latest stop for a signal.
    pub last_fault: Option<(Pid, u64)>,
    /// Another rank has been let die. MPI then fails in the others, which is no news.
    pub is_job_ending: bool,
}

impl FatalStops {
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.hooks.keys().copied().filter(|_| !self.is_dying)
    }

    /// Call it whenever the rank's code has changed.
    pub fn locate(&mut self, RankProgram { space, sources, .. }: &RankProgram) {
        let mut hooks = Vec::new();
        let libc = space.scope(|file| role::stem(&file.name()) == "libc");
        hooks.extend(libc.symbol("_exit").map(|at| (at, Hook::Exit)));
        if let Some((binary, bias)) = space.library("libgfortran") {
            let calls = sources.calls_of_import(&binary, "writev", true);
            hooks.extend(
                calls
                    .iter()
                    .map(|at| (bias.wrapping_add(*at), Hook::FortranMessage)),
            );
        }
        if let Some(address) = space.scope(is_recorder_file).symbol(RecordedError::HOOK) {
            hooks.push((address, Hook::RecordedError));
        } else {
            let mpi = space.scope(is_mpi_library);
            hooks.extend(mpi.symbol("PMPI_Finalize").map(|at| (at, Hook::Finalize)));
            let handlers = Vec::from_iter(OPEN_MPI_HANDLERS.iter().filter_map(|it| mpi.symbol(it)));
            hooks.extend(handlers.iter().map(|&at| (at, Hook::OpenMpiHandler)));
            if let Some(library) = MpiLibrary::of(space).filter(|_| handlers.is_empty()) {
                for (name, hook) in MPICH_PRINTERS {
                    let calls =
                        sources.calls_of_import(&library.binary, name, library.is_open_source);
                    hooks.extend(
                        calls
                            .iter()
                            .map(|at| (library.bias.wrapping_add(*at), hook)),
                    );
                }
            }
        }
        self.hooks = hooks.into_iter().filter(|it| space.is_code(it.0)).collect();
    }

    /// For a thread that has come to an address.
    pub fn hit(
        &mut self,
        tid: Pid,
        registers: Registers,
        program: &RankProgram,
    ) -> Option<Fatality> {
        let hook = *self.hooks.get(&registers.pc()).filter(|_| !self.is_dying)?;
        let (space, argument) = (&program.space, |index| {
            debugging::argument(&registers, index)
        });
        let error = match hook {
            Hook::Exit => return self.exit(tid, registers, program),
            Hook::Finalize => {
                self.seen = Some(MpiState::Finalized);
                return None;
            }
            Hook::FortranMessage => {
                (argument(0)? as i32 == STANDARD_ERROR).then_some(())?;
                self.fortran_message = Some(fortran_message(space, argument(1)?, argument(2)?)?);
                return None;
            }
            Hook::RecordedError => errors::recorded(space)?,
            Hook::OpenMpiHandler => {
                let code = space.memory.array(argument(1)?).map(i32::from_le_bytes);
                let kind = match (code, self.mpi_state(program)) {
                    (Some(_), _) => RecordedError::OPEN_MPI_HANDLER,
                    (None, MpiState::Finalized) => RecordedError::AFTER_FINALIZE,
                    (None, _) => RecordedError::BEFORE_INIT,
                };
                errors::unrecorded(space, (kind, code.unwrap_or(0), argument(2)?), false)
            }
            Hook::MpichText => mpich_error(space, argument(0)?)?,
            Hook::MpichFormat(at) => {
                (space.memory.array(argument(at)?) == Some(*b"%s")).then_some(())?;
                mpich_error(space, argument(at + 1)?)?
            }
        };
        self.is_dying = true;
        (!self.is_job_ending || !error.is_unspecific()).then_some(Fatality::Mpi {
            call: error.call,
            kind: error.kind,
            message: error.message,
        })
    }

    fn exit(&mut self, tid: Pid, registers: Registers, program: &RankProgram) -> Option<Fatality> {
        let (space, status) = (&program.space, debugging::argument(&registers, 0)? as i32);
        let frames = unwind::unwind(registers, space, &space.memory).frames;
        let has = |role| frames.iter().any(|frame| role_of(frame) == Some(role));
        // A signal has ended the rank, or MPI leaves since the job is over.
        if frames.iter().skip(1).any(|frame| frame.interrupted)
            || (tid != program.process.pid && !has(ModuleRole::Program))
            || (self.is_job_ending && has(ModuleRole::Mpi))
        {
            return None;
        }
        let state = self.mpi_state(program);
        let lacks_finalize = state == MpiState::Running;
        let is_early = match state {
            MpiState::NotStarted => status != 0,
            MpiState::Running | MpiState::Unknown => true,
            MpiState::Finalized => false,
        };
        let fatality = match fortran_ending_in(&frames, || self.fortran_message.clone()) {
            Some((EarlierFailureKind::Stop { is_error }, message, _)) => (is_error || is_early)
                .then_some(Fatality::FortranStop {
                    is_error,
                    status,
                    message,
                    lacks_finalize,
                })?,
            Some((_, message, _)) => Fatality::FortranError(message),
            None => is_early.then(|| Fatality::Exit {
                status,
                lacks_finalize,
                has_main_returned: has_main_returned(&frames),
            })?,
        };
        self.is_dying = true;
        Some(fatality)
    }

    /// For a thread that is held inside this function.
    pub fn note_call(&mut self, name: &str) {
        match name.strip_prefix("MPI_") {
            Some("Finalize") => self.seen = Some(MpiState::Finalized),
            Some(call) if !NEED_NO_MPI.iter().any(|it| call.starts_with(it)) => {
                self.seen.get_or_insert(MpiState::Running);
            }
            _ => {}
        }
    }

    fn mpi_state(&self, RankProgram { space, process, .. }: &RankProgram) -> MpiState {
        if let Some(record) = RecordSummary::of(space) {
            return match record.header.flags & RecordHeader::FINALIZING {
                0 => MpiState::Running,
                _ => MpiState::Finalized,
            };
        }
        // With the recorder there would be a record, and without MPI there is no such hook.
        if !self.hooks.values().any(|it| matches!(it, Hook::Finalize)) {
            return MpiState::NotStarted;
        }
        let mpi = space.scope(is_mpi_library);
        let of_open_mpi = (mpi.symbol("ompi_mpi_state")).and_then(|at| space.memory.array(at));
        let may_keep_pmi =
            || mpi.symbol(SINCE_MPICH_4_1).is_some() || space.library("libmpi_abi").is_some();
        match (of_open_mpi.map(i32::from_le_bytes), self.seen) {
            (Some(..OPEN_MPI_RUNS), _) => MpiState::NotStarted,
            (Some(OPEN_MPI_RUNS), _) => MpiState::Running,
            (Some(_), _) => MpiState::Finalized,
            (None, Some(seen)) => seen,
            (None, None) => match has_closed_pmi(process.pid) {
                Some(true) => MpiState::Finalized,
                Some(false) if !may_keep_pmi() => MpiState::Running,
                _ => MpiState::Unknown,
            },
        }
    }
}

fn is_mpi_library(file: &MappedFile) -> bool {
    role::of(&file.path) == ModuleRole::Mpi && !is_recorder_file(file)
}

/// The recorder's frames have none.
fn role_of(frame: &Frame) -> Option<ModuleRole> {
    let module = &frame.place.as_ref()?.binary.module;
    (!module.is_recorder()).then_some(module.role)
}

/// Then the C library has called `exit` itself, and only the entry point is left of the program.
fn has_main_returned(frames: &[Frame]) -> bool {
    let is_runtimes = |frame| role_of(frame) == Some(ModuleRole::Runtime);
    matches!(frames, [inner @ .., _] if inner.len() > 2 && inner.iter().all(is_runtimes))
}

/// MPICH's family closes its connection to the launcher only once it has been finalized.
fn has_closed_pmi(pid: Pid) -> Option<bool> {
    let descriptor = Environment::read(pid).ok()?.pmi_descriptor?;
    let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}"));
    Some(!target.is_ok_and(|it| it.to_string_lossy().starts_with("socket:")))
}

fn mpich_error(space: &AddressSpace, text: u64) -> Option<MpiError> {
    let start = space.memory.bytes(text, 32);
    let is_fatal = |it: &&str| start.starts_with(it.as_bytes());
    RecordedError::MPICH_MESSAGES
        .iter()
        .any(is_fatal)
        .then_some(())?;
    let has_standard_abi = MpiLibrary::of(space).is_some_and(|it| it.abi == Abi::Standard);
    let raw = (RecordedError::MPICH_MESSAGE, 0, text);
    Some(errors::unrecorded(space, raw, has_standard_abi))
}

/// From the `count` pieces of a `writev`. None for a remark beside the message that counts.
fn fortran_message(space: &AddressSpace, pieces: u64, count: u64) -> Option<String> {
    let mut bytes = Vec::new();
    for index in 0..u64::from(count as u32).min(MAX_MESSAGE_PIECES) {
        let word = |offset| space.memory.word(pieces.wrapping_add(16 * index + offset));
        let length = word(8)?.min(MESSAGE_BYTES as u64) as usize;
        bytes.extend(space.memory.bytes(word(0)?, length));
    }
    text_of(&bytes).filter(|_| !FORTRAN_REMARKS.iter().any(|it| bytes.starts_with(it)))
}

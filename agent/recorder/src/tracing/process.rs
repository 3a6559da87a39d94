//! Beginning the trace of this process.

use core::ffi::CStr;

use whyhang_recorder_containers::Array;
use whyhang_trace::{DEFAULT_LIMIT, Event, FILE_SUFFIX, FOLDER_VARIABLE, LIMIT_VARIABLE};
use whyhang_trace::{Header, TraceState};

use super::file::TraceFile;
use super::tracer::{activate, deactivate_in_child, with_tracer};
use super::{datatypes, stand_ins};
use crate::library::MpiLibrary;
use crate::sys::{self, Errno, Function};
use crate::{agent, record};

pub(super) const MAX_PATH_BYTES: usize = 4096;
/// The first of these that is set names the job. Slurm's steps are named by two.
const JOB_VARIABLES: [&[&CStr]; 5] = [
    &[c"PMIX_NAMESPACE"],
    &[c"OMPI_MCA_ess_base_jobid"],
    &[c"PMI_KVSNAME"],
    &[c"I_MPI_HYDRA_UUID"],
    &[c"SLURM_JOB_ID", c"SLURM_STEP_ID"],
];

pub fn is_requested() -> bool {
    sys::variable(FOLDER_VARIABLE).is_some()
}

/// None if this rank is not traced.
#[cold]
pub fn begin(library: MpiLibrary) -> Option<()> {
    let folder = sys::variable(FOLDER_VARIABLE)?;
    datatypes::begin(library)?;
    stand_ins::begin(library)?;
    // Only musl exports the standard function.
    let on_fork = ["__register_atfork", "pthread_atfork"].into_iter();
    let on_fork = Function::at(on_fork.filter_map(sys::global_symbol).next()?);
    (on_fork.call([0, 0, deactivate_in_child as *const () as usize, 0]) == 0).then_some(())?;
    activate(create(folder)?);
    describe_process();
    Some(())
}

fn create(folder: &[u8]) -> Option<TraceFile> {
    let (rank, size) = record::rank_and_size();
    let header = Header {
        length: Header::SIZE as u64,
        state: TraceState::Open,
        rank: rank as u32,
        world_size: size as u32,
        pid: sys::pid() as u32,
        started: sys::nanoseconds(),
    };
    let mut path = Array::EMPTY;
    path.extend(folder)?;
    let numbers = [header.rank.into(), header.pid.into(), header.started];
    for (separator, number) in [b'/', b'.', b'.'].into_iter().zip(numbers) {
        path.push(separator)?;
        push_decimal(&mut path, number)?;
    }
    path.extend(FILE_SUFFIX.as_bytes())?;
    path.push(0)?;
    let path = CStr::from_bytes_with_nul(&path).ok()?;
    let limit = sys::variable(LIMIT_VARIABLE)
        .and_then(|text| str::from_utf8(text).ok()?.trim_ascii().parse().ok());
    let share = (limit.unwrap_or(DEFAULT_LIMIT)).checked_div(size as u64)?;
    // The agent makes the folder.
    agent::retry_for_late_agent(|| match TraceFile::create(path, header, share) {
        Err(Errno::NOT_FOUND) => None,
        other => Some(other.ok()),
    })?
}

fn push_decimal(text: &mut Array<u8>, number: u64) -> Option<()> {
    if number >= 10 {
        push_decimal(text, number / 10)?;
    }
    text.push(b'0' + (number % 10) as u8)
}

fn job_name() -> Option<Array<u8>> {
    let is_set = |names: &&[&CStr]| names.iter().all(|name| sys::variable(name).is_some());
    let mut job = Array::EMPTY;
    for name in JOB_VARIABLES.into_iter().find(is_set)? {
        job.extend(if job.is_empty() { b"" } else { b"." })?;
        job.extend(sys::variable(name)?)?;
    }
    Some(job)
}

fn describe_process() {
    let (mut host, mut folder) = ([0; _], [0; MAX_PATH_BYTES]);
    let job = job_name();
    let event = Event::Process {
        host: sys::host_name(&mut host),
        working_folder: sys::read_link(c"/proc/self/cwd", &mut folder),
        job: job.as_deref().unwrap_or_default(),
        parent: sys::parent_pid() as u32,
    };
    with_tracer(|tracer| {
        tracer.write_rare(event);
        Some(())
    });
}

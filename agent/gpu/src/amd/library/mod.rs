//! amd-dbgapi: loading it, calling it, and reading stopped waves through it.

mod callbacks;
pub mod dbgapi;
mod numbers;
pub mod queries;
pub mod tables;
pub mod waves;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use whyhang_model::gap::AmdError;

pub use self::callbacks::Debuggee;
pub use self::dbgapi::{DbgapiResult, Library, Status};
use self::queries::*;
use self::waves::StoppedWave;
use super::link::{CodeLookup, RawWaves};

/// Whoever reads the files of code objects.
pub trait CodeSource {
    /// The URI of each code object, by load address.
    fn learn(&mut self, uris: BTreeMap<u64, String>);
    /// `code` is what the GPU has at `address`.
    fn look_up(&mut self, address: u64, code: Vec<u8>) -> CodeLookup;
}

impl From<Status> for AmdError {
    fn from(status: Status) -> Self {
        match (status, callbacks::last_message()) {
            _ if callbacks::missed_memory() => Self::NotInCore,
            (Status::RESTRICTION, Some(words)) if !words.contains("busy") => {
                Self::Restricted(words)
            }
            (Status::RESTRICTION, _) => Self::Busy,
            (_, Some(words)) => Self::Failed(words),
            (_, None) => Self::FailedWithStatus(status.0),
        }
    }
}

/// The first that will do; else the error of the first that exists.
pub fn load(candidates: &[OsString]) -> Result<Library, AmdError> {
    let mut first_error = None;
    let paths = candidates.iter().map(Path::new);
    for path in paths.filter(|path| path.is_relative() || path.is_file()) {
        match Library::load(path) {
            Ok(library) => return Ok(library),
            // The loader's own folders do not have it either.
            Err(AmdError::Unloadable(error))
                if path.is_relative()
                    && error.starts_with(&format!("{}: cannot open", path.display())) => {}
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    Err(first_error.unwrap_or(AmdError::NoLibrary))
}

pub fn why_no_agents() -> AmdError {
    match File::options().read(true).write(true).open("/dev/kfd") {
        Ok(_) => AmdError::NoAgents,
        Err(error) => AmdError::NoDriver(error.to_string()),
    }
}

pub fn code_objects(library: &Library) -> DbgapiResult<BTreeMap<u64, String>> {
    let objects = library.list(HandleKind::CodeObject)?.into_iter();
    objects
        .map(|id| {
            Ok((
                library.get(id, CODE_OBJECT_ADDRESS)?,
                library.text(id, CODE_OBJECT_URI)?,
            ))
        })
        .collect()
}

/// None if there is no GPU.
pub fn describe(
    library: &Library,
    waves: &[StoppedWave],
    source: &mut dyn CodeSource,
) -> DbgapiResult<Option<RawWaves>> {
    let (agents, mut reading) = (library.list(HandleKind::Agent)?, RawWaves::default());
    if agents.is_empty() {
        return Ok(None);
    }
    for &device in &agents {
        if library.get(device, AGENT_STATE)? != AGENT_SUPPORTED {
            let name = library.text(device, AGENT_NAME)?;
            reading.errors.push(AmdError::UnsupportedAgent(name));
        }
    }
    source.learn(code_objects(library)?);
    waves::describe(library, waves, source, &mut reading)?;
    tables::describe(library, &agents, waves, &mut reading)?;
    library.check()?;
    Ok(Some(reading))
}

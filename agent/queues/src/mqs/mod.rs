//! The queue reader that uses the MPI vendor's queue library, through the `mqs` interface.
//!
//! That library is foreign code which the rank names, so it runs in a child process, the queue
//! host, under the user id of the rank's owner. This side starts that process and looks up symbols
//! and types for it. All of `host/` runs inside it.

mod communicators;
mod host;
mod installed;
mod messages;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use communicators::{OpenMpiCommunicators, OtherPml, reader as communicators_reader};
pub use host::serve;
use whyhang_debuginfo::address_space::{AddressSpace, SymbolScope};
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_debuginfo::binary::{Binary, role};
use whyhang_debuginfo::dwarf::StructLayout;
use whyhang_model::gap::{QueueReason, Reason};
use whyhang_model::{ModuleId, ModuleRole, Pid, Rank};
use whyhang_protocol::child_link::{ChildFailure, ChildLink};
use whyhang_target::memory::Memory;
use whyhang_target::process::child::ChildProcess;
use whyhang_target::process::owner::Owner;
use whyhang_target::timeout;
use whyhang_target::timeout::Unfinished;

use self::installed::InstalledMpis;
use self::messages::{AgentReply, HostMessage, HostResult, LIBRARY_SYMBOLS, ReadRequest, Wanted};
use crate::rank_queues::RankQueues;
use crate::reader::{QueueError, QueueOptions, QueueReader, require_own_processor};

/// For one rank's queues. Time that we spend on the host's lookups is not counted.
const LIBRARY_TIMEOUT: Duration = Duration::from_secs(5);
const COMPILE_TIMEOUT: Duration = Duration::from_secs(60);
const TYPE_TIMEOUT: Duration = Duration::from_secs(30);
/// A library that has overrun its limits for this many ranks in a row is not tried on the rest.
const MAX_OVERRUNS: usize = 2;
const MAX_LOOKUPS: usize = 1 << 20;
const MAX_REMEMBERED_SYMBOLS: usize = 256;
const MAX_FETCH_BYTES: u32 = 4 << 20;

#[derive(Default)]
pub struct MqsReader {
    /// The user's choice.
    library: Option<OsString>,
    host: Option<(Owner, ChildLink)>,
    /// The symbols that were asked for so far. Later ranks get them unasked.
    symbols: Vec<String>,
    layouts: HashMap<(ModuleId, String), Option<StructLayout>>,
    /// Of the latest ranks, for which the library ran out of time or listed too many entries.
    overruns: Vec<QueueReason>,
    installed: InstalledMpis,
}

pub fn reader(options: &QueueOptions) -> Box<dyn QueueReader> {
    Box::new(MqsReader::new(options))
}

impl QueueReader for MqsReader {
    fn name(&self) -> &'static str {
        "mqs"
    }

    fn read(&mut self, rank: Rank, space: &AddressSpace) -> Result<RankQueues, QueueError> {
        // Open MPI's own library knows only ob1, so no host is started to find that out.
        if let (None, Some(OtherPml { name, .. })) = (&self.library, OtherPml::of(space)) {
            return Err(QueueError::NotMine(Some(QueueReason::UnreadablePml {
                name,
            })));
        }
        match self.ask_host(rank, space, &mpi_scope(space), Wanted::Queues) {
            Ok(HostResult::Queues(queues)) => Ok(queues),
            Ok(_) => Err(QueueError::Failed(wrong_answer())),
            Err(Reason::Queues(reason)) if has_no_library_for(&reason) => {
                Err(QueueError::NotMine(Some(reason)))
            }
            Err(reason) => Err(QueueError::Failed(reason)),
        }
    }

    /// Only Open MPI's ob1 keeps one.
    fn progress_counter(&mut self, rank: Rank, space: &AddressSpace) -> Option<u64> {
        let scope = mpi_scope(space);
        scope.symbol("mca_pml_ob1_comm_t_class")?;
        OtherPml::of(space).is_none().then_some(())?;
        match self.ask_host(rank, space, &scope, Wanted::SentCount).ok()? {
            HostResult::SentCount(count) => count,
            _ => None,
        }
    }
}

fn wrong_answer() -> Reason {
    QueueReason::LibraryDied { signal: None }.into()
}

/// Whether it says that the rank's MPI or transport has no queue library that works.
fn has_no_library_for(reason: &QueueReason) -> bool {
    matches!(
        reason,
        QueueReason::NoMpiLibrary
            | QueueReason::BuiltWithoutLibrary
            | QueueReason::LibraryNotNamed
            | QueueReason::MissingField { .. }
            | QueueReason::UnreadablePml { .. }
    )
}

impl MqsReader {
    fn new(options: &QueueOptions) -> Self {
        Self {
            library: options.library.clone(),
            ..Self::default()
        }
    }

    fn ask_host(
        &mut self,
        rank: Rank,
        space: &AddressSpace,
        scope: &SymbolScope,
        wanted: Wanted,
    ) -> Result<HostResult, Reason> {
        let mpi = self.find_mpi(scope, space)?;
        require_own_processor(space)?;
        if let Some(reason) = self.overruns.get(MAX_OVERRUNS - 1) {
            return Err(reason.clone().into());
        }

        // For a core, the library runs as this process's user, on its search path.
        let template = (space.live_thread()).unwrap_or(Pid(std::process::id() as i32));
        let owner = Owner::of(template).ok_or(QueueReason::ProcessExited)?;
        let known = (self.symbols.iter()).map(|name| (name.clone(), scope.symbol(name)));
        let mut request = ReadRequest {
            rank,
            wanted,
            is_closed: MpiLibrary::of(space).is_some_and(|it| !it.is_open_source),
            thread: space.live_thread(),
            installed_names: Vec::new(),
            library: self.library.clone(),
            mpi: mpi.id,
            mpi_path: OsString::new(),
            root: None,
            run_path: Vec::new(),
            symbols: known.collect(),
        };
        if request.thread.is_some() {
            let binaries = scope.binaries().take(1).chain([mpi]);
            let run_path = binaries.flat_map(|binary| binary.run_path());
            request.run_path = run_path.map(OsString::from).collect();
            request.mpi_path = mpi.site.path.clone().into();
            request.root = mpi.site.root.clone().map(OsString::from);
        } else {
            self.installed.set_trusted_paths(mpi, &mut request)?;
        }
        let host = self.host.take().filter(|(runs_as, _)| *runs_as == owner);
        let outcome = host
            .map_or_else(|| start_host(&owner, template), |(_, host)| Ok(host))
            .and_then(|mut host| {
                let result = self.run_request(&mut host, request, (scope, mpi), space)?;
                self.host = Some((owner, host));
                Ok(result)
            });
        let result = outcome.unwrap_or_else(|failure| Err(reason_of(failure)));
        match &result {
            Err(Reason::Queues(
                reason @ (QueueReason::TooManyEntries | QueueReason::LibraryTimedOut { .. }),
            )) => self.overruns.push(reason.clone()),
            _ => self.overruns.clear(),
        }
        result
    }

    /// The binary that names the queue library, or else the MPI for which the user has named one.
    fn find_mpi<'a>(
        &self,
        scope: &'a SymbolScope,
        space: &AddressSpace,
    ) -> Result<&'a Arc<Binary>, QueueReason> {
        let names_library = |binary: &&Arc<Binary>| {
            (LIBRARY_SYMBOLS.iter()).any(|name| binary.symbols().address(name).is_some())
        };
        if let Some(mpi) = scope.binaries().filter(names_library).last() {
            return Ok(mpi);
        }
        match scope
            .binaries()
            .find(|it| it.module.role == ModuleRole::Mpi)
        {
            mpi if self.library.is_some() => {
                (mpi.or(scope.binaries().next())).ok_or(QueueReason::NoMpiLibrary)
            }
            Some(mpi) if mpi.gap.is_some() && space.live_thread().is_none() => {
                let mpi = mpi.module.name().to_owned();
                Err(QueueReason::JobsMpiNotFound { mpi })
            }
            Some(_) => Err(QueueReason::BuiltWithoutLibrary),
            None => Err(QueueReason::NoMpiLibrary),
        }
    }

    /// Sends the request, and serves the host's lookups until it has a result.
    fn run_request(
        &mut self,
        host: &mut ChildLink,
        request: ReadRequest,
        (scope, mpi): (&SymbolScope, &Arc<Binary>),
        space: &AddressSpace,
    ) -> Result<Result<HostResult, Reason>, ChildFailure> {
        host.send(&request)?;
        let (mut remaining, mut compiled) = (LIBRARY_TIMEOUT, false);
        let (mut core_lacks_memory, mut own_fault) = (false, None);
        for _ in 0..MAX_LOOKUPS {
            let asked = Instant::now();
            let message = host.receive(remaining)?;
            remaining = remaining.saturating_sub(asked.elapsed());
            let reply = match message {
                HostMessage::Done(result) => {
                    // Whatever the library made of a failed read, it was not the rank's memory.
                    return Ok(match own_fault {
                        Some(fault) => Err(Reason::OwnFault(fault)),
                        None if core_lacks_memory => Err(QueueReason::MemoryNotInCore.into()),
                        None => result.map_err(Reason::Queues),
                    });
                }
                HostMessage::CompilingTypes => {
                    if !std::mem::replace(&mut compiled, true) {
                        remaining += COMPILE_TIMEOUT;
                    }
                    continue;
                }
                HostMessage::Symbol(name) => {
                    let address = scope.symbol(&name);
                    if self.symbols.len() < MAX_REMEMBERED_SYMBOLS {
                        self.symbols.push(name);
                    }
                    AgentReply::Symbol(address)
                }
                HostMessage::Type(name) => AgentReply::Type(self.layout(scope, mpi, name)),
                HostMessage::Memory(address, length) => {
                    let (memory, length) = (space.memory.clone(), length.min(MAX_FETCH_BYTES));
                    let read = move || memory.bytes(address, length as usize);
                    let bytes = match timeout::try_run(LIBRARY_TIMEOUT, read) {
                        Ok(bytes) => bytes,
                        Err(Unfinished::TimedOut) => return Err(ChildFailure::TimedOut),
                        Err(Unfinished::Failed(fault)) => {
                            own_fault = Some(fault);
                            Vec::new()
                        }
                    };
                    core_lacks_memory |= bytes.is_empty()
                        && space.live_thread().is_none()
                        && space.maps.find(address).is_some();
                    AgentReply::Memory(bytes)
                }
            };
            host.send(&reply)?;
        }
        Err(ChildFailure::TimedOut)
    }

    /// The user's own debug information may be huge, and only declares MPI's types.
    fn layout(
        &mut self,
        scope: &SymbolScope,
        mpi: &Arc<Binary>,
        name: String,
    ) -> Option<StructLayout> {
        let wanted = |binary: &&Arc<Binary>| {
            mpi.module.role != ModuleRole::Mpi || binary.module.role == ModuleRole::Runtime
        };
        let binaries: Vec<_> = [mpi]
            .into_iter()
            .chain(scope.binaries().filter(wanted))
            .cloned()
            .collect();
        let entry = self.layouts.entry((mpi.id, name.clone()));
        let find = move || {
            binaries
                .iter()
                .find_map(|binary| binary.debug_info().layout(&name))
        };
        entry
            .or_insert_with(|| timeout::run(TYPE_TIMEOUT, find).flatten())
            .clone()
    }
}

/// MPI's own binaries. Only an MPI that we do not recognise makes us open the user's libraries.
fn mpi_scope(space: &AddressSpace) -> SymbolScope {
    const PARTS: [&str; 2] = ["libopen-pal", "mca_pml_ob1"];
    let scope = space.scope(|file| {
        let name = file.name();
        PARTS.iter().any(|part| name.starts_with(part))
            || (name.starts_with("libmpi") && role::of(&file.path) == ModuleRole::Mpi)
    });
    match scope.binaries().count() > 1 {
        true => scope,
        false => space.scope(|file| role::of(&file.path) == ModuleRole::Program),
    }
}

/// It gets the library search path of `template`.
fn start_host(owner: &Owner, template: Pid) -> Result<ChildLink, ChildFailure> {
    let started = ChildProcess::spawn("queue-host", owner, template);
    let (mut process, socket) = started.map_err(ChildFailure::NotStarted)?;
    ChildLink::new(socket, move || process.end())
}

fn reason_of(failure: ChildFailure) -> Reason {
    Reason::Queues(match failure {
        ChildFailure::OwnFault(fault) => return fault.into(),
        ChildFailure::NotStarted(error) => QueueReason::HostNotStarted {
            error: error.to_string(),
        },
        ChildFailure::TimedOut => QueueReason::LibraryTimedOut {
            seconds: LIBRARY_TIMEOUT.as_secs(),
        },
        ChildFailure::Died(_) => QueueReason::LibraryDied {
            signal: failure.signal().map(|signal| signal.to_string()),
        },
    })
}

//! Reading MPI's message queues.
//!
//! The queue library is foreign code that the target names, so it runs in a child process, the
//! queue host, under the user id of the rank's owner. This side starts that process and answers
//! its questions; `host/` and the readers of each MPI run inside it.

mod child;
mod draft;
mod host;
mod installed;
mod link;
mod mpich;
mod open_mpi;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use draft::Group;
pub use host::serve;
use whyhang_debuginfo::address_space::{AddressSpace, SymbolScope};
use whyhang_debuginfo::binary::{Binary, role};
use whyhang_debuginfo::dwarf::StructLayout;
use whyhang_model::{Gap, GapKind, ModuleId, ModuleRole, Pid};
use whyhang_protocol::RankProcess;
use whyhang_protocol::child_link::{ChildFailure, ChildLink};
use whyhang_target::memory::Memory;
use whyhang_target::process::owner::Owner;
use whyhang_target::timeout;
use whyhang_target::timeout::Unfinished;

use self::installed::Installed;
use self::link::{Answer, Question, Reading, Subject};

/// For one rank's queues. Time that we spend on the library's questions is not counted.
const READ_LIMIT: Duration = Duration::from_secs(5);
const COMPILE_LIMIT: Duration = Duration::from_secs(60);
const TYPE_LIMIT: Duration = Duration::from_secs(30);
/// After running away for this many ranks in a row, a library is not tried on the rest.
const MAX_RUNAWAYS: u32 = 2;
const MAX_QUESTIONS: usize = 1 << 20;
const MAX_REMEMBERED_SYMBOLS: usize = 256;
const MAX_FETCH_BYTES: u32 = 4 << 20;

fn gap(why: impl Into<String>, remedy: &str) -> Gap {
    Gap::worded(GapKind::Queues, why, remedy)
}

fn not_in_core() -> Gap {
    gap(
        "the core lacks some of the memory in which MPI keeps them",
        "Dump whole cores. For shared memory, start the job with 0x3f in /proc/self/coredump_filter.",
    )
}

/// Nobody can attach to a core again.
fn for_core(gap: Gap) -> Gap {
    match gap.remedy() == host::target::inconsistent().remedy() {
        true => Gap::worded(
            gap.kind,
            gap.why(),
            "MPI may have been changing them just then. Else look for memory corruption.",
        ),
        false => gap,
    }
}

pub struct QueueReaders {
    library: Option<OsString>,
    child: Option<(Owner, ChildLink)>,
    /// The symbols that were asked for so far. Later ranks get them unasked.
    symbols: Vec<String>,
    layouts: HashMap<(ModuleId, String), Option<StructLayout>>,
    runaways: Vec<Gap>,
    installed: Installed,
}

impl QueueReaders {
    pub fn new(library: Option<OsString>) -> Self {
        Self {
            library,
            child: None,
            symbols: Vec::new(),
            layouts: HashMap::new(),
            runaways: Vec::new(),
            installed: Installed::default(),
        }
    }

    pub fn read(&mut self, process: RankProcess, space: &AddressSpace) -> Result<Reading, Gap> {
        let reading = self.ask(process, space, &self.scope(space), false);
        if space.live_thread().is_some() {
            return reading;
        }
        let reading = reading.map_err(for_core)?;
        Ok(Reading {
            gaps: reading.gaps.into_iter().map(for_core).collect(),
            ..reading
        })
    }

    /// A number that changes when the rank sends a message. Only Open MPI keeps one.
    pub fn traffic(&mut self, process: RankProcess, space: &AddressSpace) -> Option<u64> {
        let scope = self.scope(space);
        scope.symbol("mca_pml_ob1_comm_t_class")?;
        self.ask(process, space, &scope, true).ok()?.traffic
    }

    fn ask(
        &mut self,
        process: RankProcess,
        space: &AddressSpace,
        scope: &SymbolScope,
        traffic_only: bool,
    ) -> Result<Reading, Gap> {
        let names_library = |binary: &&Arc<Binary>| {
            (link::LIBRARY_SYMBOLS.iter()).any(|name| binary.symbols().address(name).is_some())
        };
        let is_mpi = |binary: &&Arc<Binary>| binary.module.role == ModuleRole::Mpi;
        let mpi = scope.binaries().filter(names_library).last();
        let chosen = || scope.binaries().find(is_mpi).or(scope.binaries().next());
        let Some(mpi) = mpi.or_else(|| self.library.as_ref().and_then(|_| chosen())) else {
            return Err(match scope.binaries().find(is_mpi) {
                Some(mpi) if mpi.gap.is_some() && space.live_thread().is_none() => gap(
                    format!("the job's build of {} was not found", mpi.module.name()),
                    "Read the cores where the job ran, or give a copy of its files with --sysroot.",
                ),
                Some(_) => gap(
                    "this MPI was built without a queue library, as packaged MPICH is",
                    "Use an MPICH configured with --enable-debuginfo and ch3, or Open MPI.",
                ),
                None => gap(
                    "the process has no MPI library that names a queue library",
                    "If it has one under another name, give it with --queue-library.",
                ),
            });
        };
        if let Some(gap) = self.runaways.get(MAX_RUNAWAYS as usize - 1) {
            return Err(gap.clone());
        }

        // For a core, the library runs as the reader, on the reader's search path.
        let model = (space.live_thread()).unwrap_or(Pid(std::process::id() as i32));
        let owner = Owner::of(model).ok_or_else(|| {
            gap(
                "the process exited before its queues were read",
                "Attach again.",
            )
        })?;
        let known = self
            .symbols
            .iter()
            .map(|name| (name.clone(), scope.symbol(name)));
        let mut subject = Subject {
            rank: process.rank,
            traffic_only,
            thread: space.live_thread(),
            installed_names: Vec::new(),
            library: self.library.clone(),
            mpi: mpi.id,
            mpi_path: OsString::new(),
            root: None,
            run_path: Vec::new(),
            symbols: known.collect::<BTreeMap<_, _>>(),
        };
        if subject.thread.is_some() {
            let binaries = scope.binaries().take(1).chain([mpi]);
            let run_path = binaries.flat_map(|binary| binary.run_path());
            subject.run_path = run_path.map(OsString::from).collect();
            subject.mpi_path = mpi.site.path.clone().into();
            subject.root = mpi.site.root.clone().map(OsString::from);
        } else {
            self.installed.vouch_for(mpi, &mut subject)?;
        }
        let child = self.child.take().filter(|(runs_as, _)| *runs_as == owner);
        let outcome = child
            .map_or_else(|| child::start(&owner, model), |(_, child)| Ok(child))
            .and_then(|mut child| {
                let reading = self.converse(&mut child, subject, (scope, mpi), space)?;
                self.child = Some((owner, child));
                Ok(reading)
            });
        match outcome {
            Ok(Err(gap)) if gap == link::too_many_entries() => self.ran_away(gap),
            Err(failure @ ChildFailure::TimedOut) => self.ran_away(child::gap_of(failure)),
            other => {
                self.runaways.clear();
                other.map_err(child::gap_of)?
            }
        }
    }

    fn ran_away<T>(&mut self, gap: Gap) -> Result<T, Gap> {
        self.runaways.push(gap.clone());
        Err(gap)
    }

    /// MPI's own binaries. Only an MPI that we do not recognise makes us open the user's libraries.
    fn scope(&self, space: &AddressSpace) -> SymbolScope {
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

    fn converse(
        &mut self,
        child: &mut ChildLink,
        subject: Subject,
        (scope, mpi): (&SymbolScope, &Arc<Binary>),
        space: &AddressSpace,
    ) -> Result<Result<Reading, Gap>, ChildFailure> {
        child.send(&subject)?;
        let (mut remaining, mut compiled) = (READ_LIMIT, false);
        let (mut core_lacks_memory, mut own_fault) = (false, None);
        for _ in 0..MAX_QUESTIONS {
            let asked = Instant::now();
            let question = child.receive(remaining)?;
            remaining = remaining.saturating_sub(asked.elapsed());
            let answer = match question {
                // Whatever the library made of that, it was not the rank's memory.
                Question::Done(_) if core_lacks_memory && own_fault.is_none() => {
                    return Ok(Err(not_in_core()));
                }
                Question::Done(reading) => return Ok(own_fault.map_or(reading, Err)),
                Question::TimeToCompile => {
                    if !std::mem::replace(&mut compiled, true) {
                        remaining += COMPILE_LIMIT;
                    }
                    continue;
                }
                Question::Symbol(name) => {
                    let address = scope.symbol(&name);
                    if self.symbols.len() < MAX_REMEMBERED_SYMBOLS {
                        self.symbols.push(name);
                    }
                    Answer::Symbol(address)
                }
                Question::Type(name) => Answer::Type(self.layout(scope, mpi, name)),
                Question::Memory(address, length) => {
                    let (memory, length) =
                        (space.memory.clone(), length.min(MAX_FETCH_BYTES) as usize);
                    let read = timeout::try_run(READ_LIMIT, move || memory.bytes(address, length));
                    match &read {
                        Ok(_) => {}
                        Err(Unfinished::TimedOut) => return Err(ChildFailure::TimedOut),
                        Err(Unfinished::Failed(fault)) => {
                            own_fault = Some(fault.gap(GapKind::Queues))
                        }
                    }
                    let bytes = read.unwrap_or_default();
                    core_lacks_memory |= bytes.is_empty()
                        && space.live_thread().is_none()
                        && space.maps.find(address).is_some();
                    Answer::Memory(bytes)
                }
            };
            child.send(&answer)?;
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
            .or_insert_with(|| timeout::run(TYPE_LIMIT, find).flatten())
            .clone()
    }
}

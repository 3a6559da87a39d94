//! Reading a job's cores a few at a time, so that open files and temporary ones stay bounded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::address_space::cores::memory::CoreMemory;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::elf::Elf;
use whyhang_model::gap::{BinaryReason, BuildMismatch, Reason};
use whyhang_model::{Gap, GapKind, Rank, RankSet, Snapshot};
use whyhang_target::core_file::CoreFile;
use whyhang_target::timeout;

use super::core_sample::Still;
use super::ending::Ending;
use super::listing::{Kind, Listed};
use super::rank_assignment::{Admission, Identity, Roster};
use super::{Options, PassedOver, core_sample, gpus, some_of};
use crate::discovery::world::{self, WorldRank};

/// Users' limits of open files go as low as 256.
const PLAIN_AT_ONCE: usize = 96;
const COMPRESSED_AT_ONCE: usize = 4;
/// Unpacking a core of 100 GB fits.
const OPEN_LIMIT: Duration = Duration::from_secs(3600);
const UNKNOWN_HOST: &str = "an unknown host";

pub struct Job<'a> {
    pub passed: PassedOver,
    options: &'a Options,
    catalog: Arc<Catalog>,
    /// For finding rank numbers. Doubts about a cut-off core's binaries must not reach whole cores.
    trial_catalog: Arc<Catalog>,
    roster: Roster,
    snapshot: Snapshot,
    at_once: usize,
    ended_by: BTreeMap<i32, RankSet>,
    /// Why each `--exe` was refused; none once it has fitted a core.
    refusals: BTreeMap<&'a Path, Option<BuildMismatch>>,
}

impl<'a> Job<'a> {
    pub fn new(options: &'a Options, passed: PassedOver) -> Self {
        Self {
            passed,
            options,
            catalog: Arc::default(),
            trial_catalog: Arc::default(),
            roster: Roster::default(),
            snapshot: Snapshot::default(),
            at_once: PLAIN_AT_ONCE,
            ended_by: BTreeMap::new(),
            refusals: BTreeMap::new(),
        }
    }

    pub fn has_ranks(&self) -> bool {
        !self.roster.members.is_empty()
    }

    /// `files` come newest first.
    pub fn read_processes(&mut self, files: &[Listed]) {
        if (files.iter()).any(|file| {
            file.kind
                == Kind::Process {
                    is_compressed: true,
                }
        }) {
            self.at_once = COMPRESSED_AT_ONCE;
        }
        let mut later = Vec::new();
        for few in files.chunks(self.at_once) {
            let mut admitted = Vec::new();
            for core in self
                .open(few.iter().map(|file| &file.path))
                .into_iter()
                .flatten()
            {
                let mut identity = Identity::of(&core);
                match self.roster.admit(&identity) {
                    Admission::As(rank) => admitted.push((rank, core)),
                    Admission::Later if identity.has_lost_rank() => {
                        identity.seat = self.seat_in_memory(core);
                        later.push(identity);
                    }
                    Admission::Later => later.push(identity),
                    Admission::Refused(why) => self.passed.add(&core.path, why),
                }
            }
            self.read(admitted, true);
        }

        let (ranked, others): (Vec<_>, Vec<_>) =
            later.into_iter().partition(|core| core.marker.is_some());
        let seat = |core: &Identity| Some(self.roster.seat(core, core.marker.as_ref()?));
        let admissions = ranked.iter().filter_map(seat).collect();
        self.read_again(&ranked, admissions, true);

        let (seated, mut rankless): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|core| core.seat.is_some());
        let seat = |core: &Identity| Some(self.roster.seat_by_memory(core, core.seat?));
        let admissions = seated.iter().filter_map(seat).collect();
        self.read_again(&seated, admissions, true);

        let (admissions, is_certain) = self.roster.number(&mut rankless);
        for (core, admission) in rankless.iter().zip(&admissions) {
            if let (&Admission::As(rank), Some(gap)) = (admission, numbering(core, is_certain)) {
                self.snapshot.add_gap(gap, &rank.into());
            }
        }
        self.read_again(&rankless, admissions, is_certain);
    }

    fn seat_in_memory(&self, core: CoreFile) -> Option<WorldRank> {
        let (search, catalog) = (self.options.search.clone(), Arc::clone(&self.trial_catalog));
        let find = move || {
            let memory = Arc::new(CoreMemory::new(core, &search, &catalog));
            world::world_rank(&AddressSpace::of_core(&memory))
        };
        timeout::run(core_sample::UNWIND_LIMIT, find).flatten()
    }

    fn open<'p>(&mut self, paths: impl Iterator<Item = &'p PathBuf>) -> Vec<Option<CoreFile>> {
        let paths = Vec::from_iter(paths.cloned());
        let opened = timeout::try_map(paths.clone(), OPEN_LIMIT, |path| CoreFile::open(&path));
        let late = |why| match why {
            timeout::Unfinished::TimedOut => {
                Err("it could not be read in an hour; check its file system".to_owned())
            }
            timeout::Unfinished::Failed(fault) => {
                Err(fault.gap(whyhang_model::GapKind::OwnFault).why().to_owned())
            }
        };
        let cores = paths.iter().zip(opened).map(|(path, core)| {
            (core
                .unwrap_or_else(late)
                .map_err(|why| self.passed.add(path, &why)))
            .ok()
        });
        cores.collect()
    }

    fn read_again(&mut self, cores: &[Identity], admissions: Vec<Admission>, is_certain: bool) {
        let mut admitted = Vec::new();
        for (core, admission) in cores.iter().zip(admissions) {
            match admission {
                Admission::As(rank) => admitted.push((rank, &core.path)),
                Admission::Refused(why) => self.passed.add(&core.path, why),
                Admission::Later => {}
            }
        }
        for few in admitted.chunks(self.at_once) {
            let opened = self.open(few.iter().map(|(_, path)| *path));
            let cores = few.iter().zip(opened);
            let cores = cores.filter_map(|(&(rank, _), core)| Some((rank, core?)));
            self.read(cores.collect(), is_certain);
        }
    }

    fn read(&mut self, cores: Vec<(Rank, CoreFile)>, is_certain: bool) {
        if cores.is_empty() {
            return;
        }
        let (part, stills) = core_sample::read(cores, is_certain, self.options, &self.catalog);
        self.snapshot.merge(part);
        for still in stills {
            if let Ending::FromOutside(signal) = still.ending {
                self.ended_by.entry(signal).or_default().insert(still.rank);
            }
            self.check_executables(&still);
            if is_certain && !self.roster.knows_size {
                self.learn_size(&still);
            }
            self.read_own_gpus(&still);
        }
    }

    fn learn_size(&mut self, still: &Still) {
        let memory = Arc::clone(&still.memory);
        let find = move || world::world_rank(&AddressSpace::of_core(&memory));
        let seat = timeout::run(core_sample::UNWIND_LIMIT, find).flatten();
        if let Some(seat) = seat.filter(|seat| seat.rank == still.rank) {
            self.roster.learn_size(seat.size);
        }
    }

    fn check_executables(&mut self, still: &Still) {
        let Some(head) = still.memory.executable() else {
            return;
        };
        for path in &self.options.search.executables {
            let refusal = self.refusals.entry(path);
            let refusal = refusal.or_insert_with(|| Some(head.mismatch(path)));
            refusal.take_if(|_| Elf::open(path).is_some_and(|(elf, _)| head.is_of(&elf)));
        }
    }

    /// ROCgdb and roccoremerge put the GPU's state into the process's core.
    fn read_own_gpus(&mut self, Still { rank, memory, .. }: &Still) {
        match (memory.core.notes.has_amd_gpu, memory.core.is_compressed()) {
            (false, _) => {}
            (true, false) => {
                (self.snapshot).merge(whyhang_gpu::read_core(
                    &memory.core.path,
                    *rank,
                    &self.catalog,
                ));
            }
            (true, true) => {
                let why = "the GPU's state is not read from a compressed core";
                let gap = Gap::worded(GapKind::Waves, why, "Unpack it, and give that file.");
                self.snapshot.add_gap(gap, &(*rank).into());
            }
        }
    }

    /// `paths` come newest first.
    pub fn read_gpus<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        let (mut matched, mut unmatched) = (self.snapshot.gpus.read.clone(), Vec::new());
        for path in paths {
            match gpus::rank_of(path, &self.roster) {
                Some(rank) if matched.contains(rank) => {
                    (self.passed).add(path, "a second GPU core of a rank; give it alone to see it");
                }
                Some(rank) => {
                    matched.insert(rank);
                    (self.snapshot).merge(whyhang_gpu::read_core(path, rank, &self.catalog));
                }
                None => {
                    self.passed.add(path, "a GPU's core that matches no rank");
                    unmatched.push(path.to_owned());
                }
            }
        }
        if !unmatched.is_empty() {
            let gap = Gap::worded(
                GapKind::Waves,
                format!(
                    "no rank could be matched to the GPU's core {}",
                    some_of(&unmatched)
                ),
                "Put the rank's pid, or `rank` and its number, in the file's name, or give it alone.",
            );
            let without = &RankSet::from(0..self.roster.size) - &matched;
            self.snapshot.add_gap(gap, &without);
        }
    }

    pub fn finish(&mut self) -> Snapshot {
        let (mut snapshot, roster) = (std::mem::take(&mut self.snapshot), &self.roster);
        let members = || roster.members.iter().map(|(&rank, core)| (rank, core));
        snapshot.size = roster.size;
        snapshot.pids = (members().filter_map(|(rank, core)| Some((rank, core.pid()?)))).collect();
        for (rank, core) in members() {
            if let Some(host) = &core.host {
                snapshot.hosts.entry(host.clone()).or_default().insert(rank);
            }
            (snapshot.cores).insert(rank, core.path.display().to_string());
        }
        let with_core = RankSet::from_iter(roster.members.keys().copied());
        if snapshot.hosts.is_empty() {
            (snapshot.hosts).insert(UNKNOWN_HOST.to_owned(), with_core.clone());
        }
        let absent = Gap::worded(
            GapKind::Unobserved,
            "no core file was found",
            "A launcher ends the other ranks without one, and cores named alike overwrite each \
             other. `whyhang run` shows all ranks at a crash.",
        );
        snapshot.add_gap(absent, &roster.missing());
        if !roster.knows_size {
            let gap = Gap::worded(
                GapKind::Size,
                "no core gives the job's size, so there may be more ranks than these",
                "Check that you gave the cores of all hosts. Under `whyhang run`, the size is known.",
            );
            snapshot.add_gap(gap, &RankSet::from(0..roster.size));
        }
        for refusal in self.refusals.values().flatten() {
            // Where no other build was found either, that gap has it already.
            let says_so = |gap: &Gap| match &gap.reason {
                Reason::Binary(BinaryReason::WrongBuild { found, .. }) => found == refusal,
                _ => false,
            };
            if !snapshot.gaps.keys().any(says_so) {
                let gap = BinaryReason::UnusedExecutable(refusal.clone()).gap();
                snapshot.add_gap(gap, &with_core);
            }
        }
        snapshot
    }

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let ended = self.ended_by.iter().map(|(&number, ranks)| {
            let signal = Signal::try_from(number).map_or("a signal", Signal::as_str);
            match ranks.first().filter(|_| ranks.len() == 1) {
                Some(rank) => format!("rank {rank} did not crash: {signal} came from outside"),
                None => format!(
                    "{} ranks did not crash: {signal} came from outside",
                    ranks.len()
                ),
            }
        });
        self.passed.sentences().chain(ended)
    }
}

/// For a core that does not give its rank.
fn numbering(core: &Identity, is_certain: bool) -> Option<Gap> {
    let guessed = format!(
        "so {} by the order of pids, and queues were not read",
        Gap::GUESSED_NUMBER
    );
    const SEE: &str = "The JSON report's `cores` has each number's file.";
    let why = match (core.has_lost_rank(), is_certain) {
        (false, true) => return None,
        (true, true) => "its core has lost its rank number, and this is the only one left".into(),
        (true, false) => format!("its core has lost its rank number, {guessed}"),
        (false, false) => format!("its core's environment has no rank number, {guessed}"),
    };
    Some(Gap::worded(GapKind::PartialStack, why, SEE))
}

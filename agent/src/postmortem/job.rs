//! Reading a job's cores a few at a time, so that open files and temporary ones stay bounded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::address_space::cores::memory::CoreMemory;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::elf::Elf;
use whyhang_model::gap::{
    BinaryReason, BuildMismatch, CoreRemarks, PostmortemReason, Reason, SkipReason,
};
use whyhang_model::{Gap, GapKind, Rank, RankSet, Snapshot};
use whyhang_target::core_file::CoreFile;
use whyhang_target::timeout;

use super::core_sample::CoreSample;
use super::ending::ProcessEnd;
use super::listing::{FileKind, ListedFile};
use super::rank_assignment::{Admission, CoreIdentity, RankAssignment};
use super::{Options, core_sample, gpus};
use crate::discovery::world::{self, WorldRank};

/// Users' limits of open files go as low as 256.
const PLAIN_AT_ONCE: usize = 96;
pub const COMPRESSED_AT_ONCE: usize = 4;
/// Unpacking a core of 100 GB fits.
pub const OPEN_TIMEOUT: Duration = Duration::from_secs(3600);
const UNKNOWN_HOST: &str = "an unknown host";

pub struct JobCores<'a> {
    pub remarks: CoreRemarks,
    options: &'a Options,
    catalog: Arc<Catalog>,
    /// For finding rank numbers. Doubts about a cut-off core's binaries must not reach whole cores.
    rank_search_catalog: Arc<Catalog>,
    assignment: RankAssignment,
    snapshot: Snapshot,
    at_once: usize,
    /// How each `--exe` differs from the build that ran; none once it has fitted a core.
    mismatches: BTreeMap<&'a Path, Option<BuildMismatch>>,
}

impl<'a> JobCores<'a> {
    pub fn new(options: &'a Options, remarks: CoreRemarks) -> Self {
        Self {
            remarks,
            options,
            catalog: Arc::default(),
            rank_search_catalog: Arc::default(),
            assignment: RankAssignment::default(),
            snapshot: Snapshot::default(),
            at_once: PLAIN_AT_ONCE,
            mismatches: BTreeMap::new(),
        }
    }

    pub fn has_ranks(&self) -> bool {
        !self.assignment.members.is_empty()
    }

    /// `files` come newest first.
    pub fn read_processes(&mut self, files: &[ListedFile]) {
        let compressed = FileKind::Process {
            is_compressed: true,
        };
        if files.iter().any(|file| file.kind == compressed) {
            self.at_once = COMPRESSED_AT_ONCE;
        }
        let mut deferred = Vec::new();
        for few in files.chunks(self.at_once) {
            let mut admitted = Vec::new();
            for core in self
                .open(few.iter().map(|file| &file.path))
                .into_iter()
                .flatten()
            {
                let mut identity = CoreIdentity::of(&core);
                match self.assignment.admit(&identity) {
                    Admission::As(rank) => admitted.push((rank, core)),
                    Admission::Deferred if identity.has_lost_rank() => {
                        identity.world_rank = self.rank_in_memory(core);
                        deferred.push(identity);
                    }
                    Admission::Deferred => deferred.push(identity),
                    Admission::Skipped(why) => self.remarks.skip(&core.path, why),
                }
            }
            self.read(admitted, true);
        }

        let (ranked, others): (Vec<_>, Vec<_>) = deferred
            .into_iter()
            .partition(|core| core.variables.is_some());
        let assign =
            |core: &CoreIdentity| Some(self.assignment.assign(core, core.variables.as_ref()?));
        let admissions = ranked.iter().filter_map(assign).collect();
        self.read_again(&ranked, admissions, true);

        let (found_in_memory, mut rankless): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|core| core.world_rank.is_some());
        let assign =
            |core: &CoreIdentity| Some(self.assignment.assign_from_memory(core, core.world_rank?));
        let admissions = found_in_memory.iter().filter_map(assign).collect();
        self.read_again(&found_in_memory, admissions, true);

        let (admissions, is_certain) = self.assignment.number(&mut rankless);
        for (core, admission) in rankless.iter().zip(&admissions) {
            if let (&Admission::As(rank), Some(gap)) = (admission, numbering_gap(core, is_certain))
            {
                self.snapshot.add_gap(gap, &rank.into());
            }
        }
        self.read_again(&rankless, admissions, is_certain);
    }

    fn rank_in_memory(&self, core: CoreFile) -> Option<WorldRank> {
        let (search, catalog) = (
            self.options.search.clone(),
            Arc::clone(&self.rank_search_catalog),
        );
        let find = move || {
            let memory = Arc::new(CoreMemory::new(core, &search, &catalog));
            world::world_rank(&AddressSpace::of_core(&memory))
        };
        timeout::run(core_sample::UNWIND_TIMEOUT, find).flatten()
    }

    fn open<'p>(&mut self, paths: impl Iterator<Item = &'p PathBuf>) -> Vec<Option<CoreFile>> {
        let paths = Vec::from_iter(paths.cloned());
        let opened = timeout::try_map(paths.clone(), OPEN_TIMEOUT, |path| CoreFile::open(&path));
        let unfinished = |why| match why {
            timeout::Unfinished::TimedOut => Err(SkipReason::TimedOut),
            timeout::Unfinished::Failed(fault) => Err(SkipReason::OwnFault(fault)),
        };
        let cores = paths.iter().zip(opened).map(|(path, core)| {
            let core = core.unwrap_or_else(unfinished);
            core.map_err(|why| self.remarks.skip(path, why)).ok()
        });
        cores.collect()
    }

    fn read_again(&mut self, cores: &[CoreIdentity], admissions: Vec<Admission>, is_certain: bool) {
        let mut admitted = Vec::new();
        for (core, admission) in cores.iter().zip(admissions) {
            match admission {
                Admission::As(rank) => admitted.push((rank, &core.path)),
                Admission::Skipped(why) => self.remarks.skip(&core.path, why),
                Admission::Deferred => {}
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
        let (part, samples) = core_sample::read(cores, is_certain, self.options, &self.catalog);
        self.snapshot.merge(part);
        for sample in samples {
            if let ProcessEnd::FromOutside(signal) = sample.ending {
                self.remarks
                    .ended_by
                    .entry(signal)
                    .or_default()
                    .insert(sample.rank);
            }
            self.check_executables(&sample);
            if is_certain && !self.assignment.knows_size {
                self.learn_size(&sample);
            }
            self.read_own_gpus(&sample);
        }
    }

    fn learn_size(&mut self, sample: &CoreSample) {
        let memory = Arc::clone(&sample.memory);
        let find = move || world::world_rank(&AddressSpace::of_core(&memory));
        let found = timeout::run(core_sample::UNWIND_TIMEOUT, find).flatten();
        if let Some(found) = found.filter(|found| found.rank == sample.rank) {
            self.assignment.learn_size(found.size);
        }
    }

    fn check_executables(&mut self, sample: &CoreSample) {
        let Some(head) = sample.memory.executable() else {
            return;
        };
        for path in &self.options.search.executables {
            let mismatch = self.mismatches.entry(path);
            let mismatch = mismatch.or_insert_with(|| Some(head.mismatch(path)));
            mismatch.take_if(|_| Elf::open(path).is_some_and(|(elf, _)| head.is_of(&elf)));
        }
    }

    /// ROCgdb and roccoremerge put the GPU's state into the process's core.
    fn read_own_gpus(&mut self, CoreSample { rank, memory, .. }: &CoreSample) {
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
                let gap = Gap::new(GapKind::Waves, PostmortemReason::CompressedGpuState);
                self.snapshot.add_gap(gap, &(*rank).into());
            }
        }
    }

    /// `paths` come newest first.
    pub fn read_gpus<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        let (mut matched, mut unmatched) = (self.snapshot.gpus.read.clone(), Vec::new());
        for path in paths {
            match gpus::rank_of(path, &self.assignment) {
                Some(rank) if matched.contains(rank) => {
                    self.remarks.skip(path, SkipReason::SecondGpuCore);
                }
                Some(rank) => {
                    matched.insert(rank);
                    (self.snapshot).merge(whyhang_gpu::read_core(path, rank, &self.catalog));
                }
                None => {
                    self.remarks.skip(path, SkipReason::UnmatchedGpuCore);
                    unmatched.push(path.display().to_string());
                }
            }
        }
        if !unmatched.is_empty() {
            let reason = PostmortemReason::UnmatchedGpuCores { paths: unmatched };
            let gap = Gap::new(GapKind::Waves, reason);
            let without = &RankSet::from(0..self.assignment.size) - &matched;
            self.snapshot.add_gap(gap, &without);
        }
    }

    pub fn finish(&mut self) -> Snapshot {
        let (mut snapshot, assignment) = (std::mem::take(&mut self.snapshot), &self.assignment);
        let members = || assignment.members.iter().map(|(&rank, core)| (rank, core));
        snapshot.size = assignment.size;
        snapshot.pids = (members().filter_map(|(rank, core)| Some((rank, core.pid()?)))).collect();
        for (rank, core) in members() {
            if let Some(host) = &core.host {
                snapshot.hosts.entry(host.clone()).or_default().insert(rank);
            }
            (snapshot.cores).insert(rank, core.path.display().to_string());
        }
        let with_core = RankSet::from_iter(assignment.members.keys().copied());
        if snapshot.hosts.is_empty() {
            (snapshot.hosts).insert(UNKNOWN_HOST.to_owned(), with_core.clone());
        }
        let absent = Gap::new(GapKind::Unobserved, PostmortemReason::NoCore);
        snapshot.add_gap(absent, &assignment.missing());
        if !assignment.knows_size {
            let gap = Gap::new(GapKind::Size, PostmortemReason::UnknownSize);
            snapshot.add_gap(gap, &RankSet::from(0..assignment.size));
        }
        for mismatch in self.mismatches.values().flatten() {
            // Where no other build was found either, that gap has it already.
            let says_so = |gap: &Gap| match &gap.reason {
                Reason::Binary(BinaryReason::WrongBuild { found, .. }) => found == mismatch,
                _ => false,
            };
            if !snapshot.gaps.keys().any(says_so) {
                let gap = BinaryReason::UnusedExecutable(mismatch.clone()).gap();
                snapshot.add_gap(gap, &with_core);
            }
        }
        snapshot
    }
}

/// For a core that does not give its rank.
fn numbering_gap(core: &CoreIdentity, is_certain: bool) -> Option<Gap> {
    let reason = match (core.has_lost_rank(), is_certain) {
        (false, true) => return None,
        (true, true) => PostmortemReason::OnlyFreeRank,
        (has_lost_environment, false) => PostmortemReason::GuessedRank {
            has_lost_environment,
        },
    };
    Some(Gap::new(GapKind::PartialStack, reason))
}

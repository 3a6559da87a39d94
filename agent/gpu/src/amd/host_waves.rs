//! Joining the ranks' waves, so that each address is given its line once.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::gap::AmdError;
use whyhang_model::{Gap, Gpus, ModuleId, Pid, Rank, RankSet, Snapshot};

use super::rank_waves::RankWaves;

#[derive(Default)]
pub struct HostWaves {
    part: Snapshot,
    wanted: SymbolRequests,
    users: BTreeMap<ModuleId, RankSet>,
}

impl HostWaves {
    pub fn add(&mut self, rank: Rank, result: Result<RankWaves, AmdError>) {
        let own = RankSet::from(rank);
        let rank_waves = match result {
            Ok(rank_waves) => rank_waves,
            Err(error) => return self.add_gap(rank, error.gap()),
        };
        for error in rank_waves.errors {
            self.part.add_gap(error.gap(), &own);
        }
        for module in rank_waves.modules {
            *self.users.entry(module).or_default() |= &own;
        }
        self.wanted.extend(&rank_waves.wanted);
        (self.part.gpus).merge(Gpus::of_rank(rank, rank_waves.waves, rank_waves.tables));
    }

    pub(super) fn add_gap(&mut self, rank: Rank, gap: Gap) {
        self.part.add_gap(gap, &rank.into());
    }

    /// Source lines are quoted only if the owner of `process` may see them.
    pub fn finish(mut self, process: Option<Pid>) -> Snapshot {
        let folder = process.and_then(|pid| std::fs::metadata(format!("/proc/{pid}")).ok());
        self.part.symbols = self.wanted.names();
        let lines = self
            .wanted
            .lines(&self.users, folder.map(|folder| folder.uid()));
        self.part.merge(lines);
        self.part
    }
}

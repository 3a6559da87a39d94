//! Joining the ranks' waves, so that each address is given its line once.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{Gpus, ModuleId, Pid, Rank, RankSet, Snapshot};

use super::inquiry::Inquiry;
use super::trouble::Trouble;

#[derive(Default)]
pub struct Summary {
    part: Snapshot,
    wanted: SymbolRequests,
    users: BTreeMap<ModuleId, RankSet>,
}

impl Summary {
    pub fn add(&mut self, rank: Rank, result: Result<Inquiry, Trouble>) {
        let own = RankSet::from(rank);
        let inquiry = match result {
            Ok(inquiry) => inquiry,
            Err(trouble) => return self.part.add_gap(trouble.gap(), &own),
        };
        for trouble in inquiry.troubles {
            self.part.add_gap(trouble.gap(), &own);
        }
        for module in inquiry.modules {
            *self.users.entry(module).or_default() |= &own;
        }
        self.wanted.extend(&inquiry.wanted);
        (self.part.gpus).merge(Gpus::of_rank(rank, inquiry.waves, inquiry.tables));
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

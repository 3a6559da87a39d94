//! The table of a job that PALS has started, from the file that it keeps on each host.

use whyhang_model::RankSet;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::launch::Launch;
use super::mpir::MpirTable;
use super::table::ProcessTable;
use crate::schedulers::pals;

impl Launch {
    /// Returns whether there is one, and it agrees with the ranks on this host.
    pub fn read_placement(&mut self, table: &ProcessTable) -> bool {
        let Some(listed) = self.placement(table) else {
            return false;
        };
        (self.size, self.knows_size) = (listed.size, true);
        self.mpir_table = Some(listed);
        true
    }

    fn placement(&self, table: &ProcessTable) -> Option<MpirTable> {
        let environment = table.environment(self.first_root()?)?;
        let path = environment.placement_file.clone()?;
        let pals::Placement { size, mut nodes } =
            timeout::run(READ_TIMEOUT, move || pals::read_placement(&path))??;
        (!self.knows_size || self.size == size).then_some(())?;
        // PALS may know this host by the name of another of its networks.
        let has_all = |ranks: &RankSet| self.roots.keys().all(|&r| ranks.contains(r));
        nodes.swap_remove(nodes.iter().position(|(_, ranks)| has_all(ranks))?);
        let mut listed = MpirTable {
            size,
            application: pals::parse_id(environment.rank_variables.as_ref()?.job.as_ref()?),
            ..MpirTable::default()
        };
        for (host, ranks) in nodes.into_iter().filter(|(_, ranks)| !ranks.is_empty()) {
            *listed.elsewhere.entry(host).or_default() |= &ranks;
        }
        Some(listed)
    }
}

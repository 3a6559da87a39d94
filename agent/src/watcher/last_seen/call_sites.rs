//! Where a rank has made its calls. That must be found while its memory is still there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{CodeAddress, Pid, Symbols};
use whyhang_target::timeout;

use crate::mpi::record::sites;

const MAX_SITES: usize = 512;
/// The report on the job's end waits for this.
const LINES_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct CallSites {
    space: Option<AddressSpace>,
    known: BTreeMap<u64, Option<CodeAddress>>,
    wanted: SymbolRequests,
}

impl CallSites {
    pub fn learn(&mut self, site: u64, pid: Pid, catalog: &Arc<Catalog>) {
        if self.known.len() >= MAX_SITES || self.known.contains_key(&site) {
            return;
        }
        if self.space.is_none() {
            self.space = AddressSpace::read(pid, catalog).ok();
        }
        let resolve = |space| sites::resolve(site, space, &mut self.wanted);
        self.known
            .insert(site, self.space.as_ref().and_then(resolve));
    }

    pub fn address(&self, site: u64) -> Option<CodeAddress> {
        *self.known.get(&site)?
    }

    /// The names and lines of all sites that these ranks have had.
    pub fn symbols<'a>(ranks: impl Iterator<Item = &'a Self>) -> Symbols {
        let mut wanted = SymbolRequests::default();
        ranks.for_each(|rank| wanted.extend(&rank.wanted));
        let read = move || {
            let mut symbols = wanted.names();
            // The watcher takes only its own user's ranks.
            let owner = Some(nix::unistd::geteuid().as_raw());
            symbols.merge(wanted.lines(&BTreeMap::new(), owner).symbols);
            symbols
        };
        timeout::run(LINES_TIMEOUT, read).unwrap_or_default()
    }
}

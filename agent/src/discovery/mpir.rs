//! The table of ranks that a launcher keeps for debuggers (the MPIR process acquisition interface).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{MAX_RANKS, Pid, Rank};
use whyhang_protocol::{HostRanks, SchedulerJob, same_host};
use whyhang_target::memory::{Backed, Copies, Memory};

use crate::schedulers::{self, pals};
use crate::uplink;

/// `MPIR_PROCDESC`: pointers to the host's and the program's names, then the pid.
const ENTRY_BYTES: usize = 24;
const MAX_ID_BYTES: usize = 64;
/// Other launchers define the table in their executable.
const LIBRARIES: [&str; 2] = ["libopen-rte", "libprrte"];

#[derive(Default)]
pub struct MpirTable {
    pub size: u32,
    pub here: BTreeMap<Rank, Pid>,
    pub elsewhere: HostRanks,
    /// The step, if the launcher is a scheduler's.
    pub step: Option<SchedulerJob>,
    /// The application, if the launcher is that of PALS.
    pub application: Option<String>,
}

pub fn read(launcher: Pid, catalog: &Arc<Catalog>) -> Option<MpirTable> {
    let space = AddressSpace::read(launcher, catalog).ok()?;
    let scope = space.scope(|file| LIBRARIES.iter().any(|name| file.name().starts_with(name)));
    let memory = space.memory;
    let size = u32::from_le_bytes(memory.array(scope.symbol("MPIR_proctable_size")?)?);
    let table = memory.word(scope.symbol("MPIR_proctable")?)?;
    let length = (1..=MAX_RANKS)
        .contains(&size)
        .then_some(size as usize * ENTRY_BYTES)?;
    let bytes = Some(memory.bytes(table, length)).filter(|bytes| bytes.len() == length)?;

    let nothing = Copies::default();
    let strings = Backed::new(&nothing, &memory);
    let text_at =
        |symbol: &str| Some(strings.string(memory.word(scope.symbol(symbol)?)?, MAX_ID_BYTES));
    let application = text_at(pals::APPLICATION_SYMBOL).filter(|id| pals::is_own_id(id));
    let mut mpir_table = MpirTable {
        size,
        step: schedulers::task_infos().find_map(|it| (it.step_in_symbols)(&text_at)),
        application: application.and_then(|id| pals::parse_id(&id)),
        ..MpirTable::default()
    };
    let (own_names, mut is_own) = (uplink::identity().names, HashMap::new());
    for (entry, rank) in bytes
        .as_chunks::<ENTRY_BYTES>()
        .0
        .iter()
        .zip((0..).map(Rank))
    {
        let host = strings.string(u64::from_le_bytes(*entry.first_chunk()?), 256);
        let is_here = *is_own.entry(host.clone()).or_insert_with(|| {
            host == "localhost" || own_names.iter().any(|own| same_host(own, &host))
        });
        if is_here {
            let pid = i32::from_le_bytes(*entry[16..].first_chunk()?);
            mpir_table.here.insert(rank, Pid(pid));
        } else if !host.is_empty() {
            mpir_table.elsewhere.entry(host).or_default().insert(rank);
        }
    }
    Some(mpir_table)
}

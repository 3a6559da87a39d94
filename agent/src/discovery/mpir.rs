//! The table of ranks that a launcher keeps for debuggers (the MPIR process acquisition interface).

use std::sync::Arc;

use whyhang_protocol::{MAX_RANKS, Pid};

use crate::binary::{Catalog, Space};
use crate::memory::{Backed, Copies, Memory};

/// `MPIR_PROCDESC`: pointers to the host's and the program's names, then the pid.
const ENTRY_BYTES: usize = 24;
/// Other launchers define the table in their executable.
const LIBRARIES: [&str; 2] = ["libopen-rte", "libprrte"];

/// For each rank in order, its pid if it runs on this host.
pub fn read(launcher: Pid, catalog: &Arc<Catalog>) -> Option<Vec<Option<Pid>>> {
    let space = Space::read(launcher, catalog).ok()?;
    let scope = space.scope(|file| LIBRARIES.iter().any(|name| file.name().starts_with(name)));
    let memory = space.memory;
    let size = u32::from_le_bytes(memory.array(scope.symbol("MPIR_proctable_size")?)?);
    let table = memory.word(scope.symbol("MPIR_proctable")?)?;
    let length = (1..=MAX_RANKS)
        .contains(&size)
        .then_some(size as usize * ENTRY_BYTES)?;
    let bytes = Some(memory.bytes(table, length)).filter(|bytes| bytes.len() == length)?;

    let own_host = nix::unistd::gethostname().ok()?;
    let short = |host: &str| host.split('.').next().unwrap_or_default().to_lowercase();
    let local_names = [short(&own_host.to_string_lossy()), "localhost".to_owned()];
    let nothing = Copies::default();
    let names = Backed::new(&nothing, &memory);
    let entries = bytes.as_chunks::<ENTRY_BYTES>().0.iter().map(|entry| {
        let host = names.string(u64::from_le_bytes(*entry.first_chunk()?), 256);
        let pid = i32::from_le_bytes(*entry[16..].first_chunk()?);
        local_names.contains(&short(&host)).then_some(Pid(pid))
    });
    Some(entries.collect())
}

//! The frames at addresses, for debug files that would first have to be decompressed.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use whyhang_target::timeout;

use super::slot::Slot;
use crate::dwarf::{self, DebugFrame, DebugInfo};
use crate::elf::Elf;

/// The cache is only there to save time, and a home folder may be slow or dead.
const TIMEOUT: Duration = Duration::from_millis(500);

/// It has the addresses without any frame too.
type Frames = HashMap<u64, Vec<DebugFrame>>;

/// [`DebugInfo::frames`]. `info` must be read from `files`, and is called only if the cache lacks
/// an address.
pub fn frames<'a>(
    folder: Option<&Path>,
    files: &[&Arc<Elf>],
    addresses: &[u64],
    info: impl FnOnce() -> &'a DebugInfo,
) -> Frames {
    let key = || super::key("lines", files.iter().copied());
    let mut sections = files.iter().flat_map(|file| dwarf::stored_sections(file));
    let folder = folder.filter(|_| sections.any(|section| section.is_compressed));
    let Some(slot) = folder.and_then(|folder| Some(Slot::new(folder, key()?))) else {
        return info().frames(addresses);
    };
    let own = slot.clone();
    let mut known: Frames = unless_slow(move || own.load()).unwrap_or_default();
    let mut missing = addresses.to_vec();
    missing.retain(|address| !known.contains_key(address));
    let wanted = |known: &Frames| {
        let found = addresses.iter().filter_map(|it| known.get_key_value(it));
        Frames::from_iter(found.map(|(&address, frames)| (address, frames.clone())))
    };
    if missing.is_empty() {
        return wanted(&known);
    }
    let info = info();
    known.extend(missing.iter().map(|&address| (address, Vec::new())));
    known.extend(info.frames(&missing));
    let found = wanted(&known);
    // Split units lie in files that the key knows nothing of. And a file that is rewritten in
    // place changes under its mapping.
    if !info.has_met_split_unit() && key() == Some(slot.key) {
        let latest = found.clone();
        unless_slow(move || slot.store(&known).or_else(|| slot.store(&latest)));
    }
    found
}

/// After one failure to answer in time, this process leaves the cache alone.
fn unless_slow<R: Send + 'static>(work: impl FnOnce() -> Option<R> + Send + 'static) -> Option<R> {
    static IS_SLOW: AtomicBool = AtomicBool::new(false);
    // A test's threads may wait for a processor for longer.
    let limit = if cfg!(test) { TIMEOUT * 600 } else { TIMEOUT };
    let result = (!IS_SLOW.load(Relaxed)).then(|| timeout::try_run(limit, work))?;
    IS_SLOW.fetch_or(result.is_err(), Relaxed);
    result.ok()?
}

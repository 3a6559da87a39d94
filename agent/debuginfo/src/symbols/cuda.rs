//! Names, lines and source text for the code of NVIDIA's GPUs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use whyhang_model::{Location, SourceFrame, SourceLine, Symbols};

use super::excerpts::{self, SourceOrigin};
use crate::demangle;
use crate::dwarf::{CudaFrame, DebugInfo, FileStamp};
use crate::elf::{Elf, FileLocation};

#[derive(Default)]
pub struct CubinLocation {
    pub location: Location,
    sources: Vec<(SourceLine, FileStamp)>,
}

/// What lies at each of the sorted `addresses` of a relocated cubin, given the symbols there.
pub fn describe(
    image: &[u8],
    addresses: &[u64],
    symbols: Vec<Option<String>>,
) -> impl Iterator<Item = CubinLocation> + use<> {
    let elf = Arc::new(Elf::from_bytes(image.to_vec()).unwrap_or_default());
    let frames = DebugInfo::load(&elf, &FileLocation::default()).cuda_frames(addresses);
    frames.into_iter().zip(symbols).map(|(frames, symbol)| {
        let sources = frames.iter().filter_map(|f| f.source.clone()).collect();
        let mut frames = frames.into_iter().map(|frame: CudaFrame| SourceFrame {
            function: frame.function.as_deref().map(readable),
            source: frame.source.map(|(line, _)| line),
        });
        let mut outer = frames.next().unwrap_or_default();
        outer.function = symbol.as_deref().map(readable).or(outer.function);
        let inlined = frames.collect();
        let location = Location { outer, inlined };
        CubinLocation { location, sources }
    })
}

/// A cubin says how large and how old each source was, so an edited one is not quoted.
pub fn excerpts<'a>(
    all: impl Iterator<Item = &'a CubinLocation>,
    site: &FileLocation,
    owner: u32,
) -> Symbols {
    let mut wanted = excerpts::RequestedLines::new();
    for (source, stamp) in all.flat_map(|described| &described.sources) {
        let next_second = Duration::from_secs(stamp.modified.saturating_add(1));
        let origin = SourceOrigin {
            site: site.clone(),
            built: SystemTime::UNIX_EPOCH.checked_add(next_second),
            size: Some(stamp.size),
        };
        if !source.is_borrowed() {
            let file = wanted.entry(source.path.clone());
            let (first, lines) = file.or_insert((origin.clone(), BTreeSet::new()));
            lines.extend((first.built == origin.built).then_some(source.line));
        }
    }
    let mut symbols = Symbols::default();
    excerpts::read(wanted, Some(owner)).for_each(|file| symbols.merge(file));
    symbols
}

/// nvcc calls a kernel's copy of a callee `$kernel$callee`, numbers other copies `callee$3`, and
/// adds the name and a digest of their file to static functions.
fn readable(symbol: &str) -> String {
    let numbered = symbol
        .rsplit_once('$')
        .filter(|(_, number)| number.parse::<u32>().is_ok());
    let symbol = numbered.map_or(symbol, |(original, _)| original);
    let callee = symbol.strip_prefix('$').and_then(|s| s.rsplit('$').next());
    let symbol = callee.unwrap_or(symbol);
    let without_file = || {
        let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse().ok()?..)?.strip_prefix('_')
    };
    let name = demangle::readable(without_file().unwrap_or(symbol), false);
    match name.split_once("::") {
        Some((file, name)) if file.starts_with("_INTERNAL_") => name.to_owned(),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_nvcc_adds_to_names_is_dropped() {
        for (symbol, name) in [
            ("$_Z4haloPViPf$_Z9wait_peerPVii", "wait_peer"),
            ("_Z8exchangePVii$3", "exchange"),
            ("$__internal_0_$__cuda_sm20_div_u64", "__cuda_sm20_div_u64"),
            ("_ZN25_INTERNAL_2c50fdb4_4_a_cu3napEj", "nap"),
            ("__nv_static_16__2c50fdb4_4_a_cu__Z3napv", "nap"),
            ("ncclDevKernel_Generic", "ncclDevKernel_Generic"),
        ] {
            assert_eq!(readable(symbol), name);
        }
    }
}

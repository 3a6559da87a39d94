//! Finding the unit that an address or a reference belongs to.

use std::collections::{BTreeMap, HashSet};

use gimli::{AttributeValue, DebugInfoOffset, UnitOffset};

use super::{DebugInfo, Dwarf, Slice, Unit, covered, threads};

impl DebugInfo {
    pub(super) fn group_by_unit(
        &self,
        dwarf: &Dwarf,
        addresses: &[u64],
    ) -> BTreeMap<DebugInfoOffset, Vec<u64>> {
        let mut owners = vec![None; addresses.len()];
        let claim = |owners: &mut [Option<DebugInfoOffset>], unit, range| {
            for owner in &mut owners[covered(addresses, range)] {
                owner.get_or_insert(unit);
            }
        };
        let mut indexed = HashSet::new();
        let mut headers = dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            indexed.insert(header.debug_info_offset().0);
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                claim(&mut owners, header.debug_info_offset(), entry.range());
            }
        }
        // Clang writes no index, so its units have to be asked one by one.
        if owners.contains(&None) {
            let starts = self.unit_starts[0].get_or_init(|| unit_starts(dwarf));
            let others = starts.iter().filter(|start| !indexed.contains(start));
            let hits = threads::filter_map(others, |&start| {
                let offset = DebugInfoOffset(start);
                let unit = read_unit(dwarf, start)?;
                let mut ranges = dwarf.unit_ranges(&unit).ok()?;
                let ranges = std::iter::from_fn(|| ranges.next().ok()?);
                let hits = ranges.filter(|&range| !covered(addresses, range).is_empty());
                Some(hits.map(|range| (offset, range)).collect::<Vec<_>>())
            });
            for (unit, range) in hits.into_iter().flatten() {
                claim(&mut owners, unit, range);
            }
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (owner, &address) in owners.into_iter().zip(addresses) {
            if let Some(unit) = owner {
                groups.entry(unit).or_default().push(address);
            }
        }
        groups
    }

    /// Calls `visit` with the entry that `reference` points to, in whichever unit or file.
    pub(super) fn follow<'data, T>(
        &self,
        from: Unit<'_, 'data>,
        reference: AttributeValue<Slice<'data>>,
        visit: impl FnOnce(Unit<'_, 'data>, UnitOffset) -> Option<T>,
    ) -> Option<T> {
        let (dwarf, offset) = match reference {
            AttributeValue::UnitRef(offset) => return visit(from, offset),
            AttributeValue::DebugInfoRef(offset) => (from.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (from.dwarf.sup()?, offset),
            _ => return None,
        };
        let is_supplementary = self.supplementary.is_some() && dwarf.sup().is_none();
        let start = match dwarf.file_type {
            gimli::DwarfFileType::Dwo => from.header.debug_info_offset()?.0,
            gimli::DwarfFileType::Main => {
                let starts = &self.unit_starts[usize::from(is_supplementary)];
                let starts = starts.get_or_init(|| unit_starts(dwarf));
                *starts[..starts.partition_point(|&start| start <= offset.0)].last()?
            }
        };
        let unit = read_unit(dwarf, start)?;
        visit(unit.unit_ref(dwarf), offset.to_unit_offset(&unit.header)?)
    }
}

/// `start` is the unit's offset in `.debug_info`.
pub(super) fn read_unit<'data>(
    dwarf: &Dwarf<'data>,
    start: usize,
) -> Option<gimli::Unit<Slice<'data>>> {
    let header = dwarf.unit_header(DebugInfoOffset(start)).ok()?;
    dwarf.unit(header).ok()
}

pub(super) fn unit_starts(dwarf: &Dwarf) -> Vec<usize> {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| Some(headers.next().ok()??.debug_info_offset()?.0)).collect()
}

//! Units that `-gsplit-dwarf` left in `.dwo` files, or that were packed into a `.dwp` file.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use gimli::{DwarfPackageSections, DwarfSections, EndianSlice, LittleEndian, SectionId};

use super::die_index::leak;
use super::{DebugInfo, Dwarf, Slice, Unit, loader, slice, text};
use crate::elf::SectionData;

impl DebugInfo {
    /// Calls `visit` with the full unit that `skeleton` stands for, if it can be found.
    pub(super) fn with_split_unit<T>(
        &self,
        skeleton: Unit,
        visit: impl Fn(Unit) -> T,
    ) -> Option<T> {
        let id = skeleton.dwo_id?;
        self.has_met_split_unit.store(true, Relaxed);
        let visit_match = |dwarf: Dwarf| Some(visit(full_unit(&dwarf, skeleton)?.unit_ref(&dwarf)));
        let in_package = || visit_match(self.packed(id, skeleton.dwarf)?);
        in_package().or_else(|| {
            self.site.open(self.paths(skeleton)?).find_map(|file| {
                let sections = DwarfSections::load(loader(&file, SectionId::dwo_name)).ok()?;
                let mut dwarf = sections.borrow(slice);
                dwarf.make_dwo(skeleton.dwarf);
                visit_match(dwarf)
            })
        })
    }

    /// The same unit with all its sections, which are never freed.
    pub(super) fn leaked_split_unit(
        &'static self,
        skeleton: Unit<'_, 'static>,
    ) -> Option<(&'static Dwarf<'static>, gimli::Unit<Slice<'static>>)> {
        let id = skeleton.dwo_id?;
        let leak_match = |dwarf| full_unit(&dwarf, skeleton).map(|unit| (leak(dwarf), unit));
        self.packed(id, skeleton.dwarf)
            .and_then(leak_match)
            .or_else(|| {
                self.site.open(self.paths(skeleton)?).find_map(|file| {
                    let load = |id: SectionId| {
                        let data = id
                            .dwo_name()
                            .and_then(|name| SectionData::load(&file, name));
                        gimli::Result::Ok(data.unwrap_or_default())
                    };
                    let mut dwarf = leak(DwarfSections::load(load).ok()?).borrow(slice);
                    dwarf.make_dwo(skeleton.dwarf);
                    leak_match(dwarf)
                })
            })
    }

    fn packed<'a>(&'a self, id: gimli::DwoId, parent: &Dwarf<'a>) -> Option<Dwarf<'a>> {
        let empty = EndianSlice::new(&[], LittleEndian);
        let package = self.package()?.borrow(slice, empty).ok()?;
        package.find_cu(id, parent).ok()?
    }

    pub(super) fn package(&self) -> Option<&DwarfPackageSections<SectionData>> {
        let load = || {
            let mut path = self.site.path.clone().into_os_string();
            path.push(".dwp");
            let file = self.site.open(vec![path.into()]).next()?;
            DwarfPackageSections::load(loader(&file, SectionId::dwo_name)).ok()
        };
        self.package.get_or_init(load).as_ref()
    }

    /// Where the compiler wrote the file, and beside the binary.
    fn paths(&self, skeleton: Unit) -> Option<Vec<PathBuf>> {
        let name = skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?;
        let parts = [skeleton.comp_dir, Some(name)];
        let written: PathBuf = parts.into_iter().flatten().map(text).collect();
        let beside = self.site.folder().join(written.file_name()?);
        Some(vec![written, beside])
    }
}

fn full_unit<'a>(dwarf: &Dwarf<'a>, skeleton: Unit) -> Option<gimli::Unit<Slice<'a>>> {
    let mut headers = dwarf.units();
    let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
    let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
    (unit.low_pc, unit.addr_base) = (skeleton.low_pc, skeleton.addr_base);
    if unit.header.version() < 5 {
        unit.rnglists_base = skeleton.rnglists_base;
    }
    Some(unit)
}

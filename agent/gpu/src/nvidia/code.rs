//! From the addresses of one process to places that are equal in all: a cubin and an offset in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use whyhang_debuginfo::elf::FileLocation;
use whyhang_debuginfo::symbols::cuda;
use whyhang_debuginfo::symbols::cuda::CubinLocation;
use whyhang_model::{CodeAddress, Location, Module, ModuleId, ModuleRole, Symbols};
use whyhang_target::sync::lock;

use super::core_file::CudaCore;
use super::cubin::{self, Cubin};

const UNKNOWN: CodeAddress = CodeAddress {
    module: ModuleId::UNKNOWN,
    offset: 0,
};

/// The row of a device, and an address on it.
pub type DeviceAddress = (u32, u64);

#[derive(Default)]
pub struct ResolvedCode {
    /// With whether the instruction there is a barrier.
    found: BTreeMap<DeviceAddress, (CodeAddress, bool)>,
    described: BTreeMap<CodeAddress, Arc<CubinLocation>>,
}

impl ResolvedCode {
    pub fn find(core: &CudaCore, mut wanted: BTreeSet<DeviceAddress>) -> Self {
        let mut code = Self::default();
        for (device, image) in core.images() {
            if wanted.is_empty() {
                break;
            }
            let Some(cubin) = Cubin::parse(image) else {
                continue;
            };
            let mut offsets = BTreeMap::new();
            for section in cubin.loaded_code() {
                let (start, end) = (
                    section.address,
                    section.address.saturating_add(section.size),
                );
                while let Some(&at) = wanted.range((device, start)..(device, end)).next() {
                    wanted.remove(&at);
                    offsets.insert(at.1, section.offset + (at.1 - start));
                }
            }
            if !offsets.is_empty() {
                code.add(&cubin, device, &offsets);
            }
        }
        code
    }

    fn add(&mut self, cubin: &Cubin, device: u32, offsets: &BTreeMap<u64, u64>) {
        /// Ranks run the same cubins, so most find all of their places here.
        static KNOWN: Mutex<BTreeMap<CodeAddress, Arc<CubinLocation>>> =
            Mutex::new(BTreeMap::new());
        let module = cubin.id();
        let place = |offset| CodeAddress { module, offset };
        let mut known = lock(&KNOWN);
        let new = offsets
            .iter()
            .filter(|(_, at)| !known.contains_key(&place(**at)));
        let (addresses, new): (Vec<u64>, Vec<u64>) = new.unzip();
        if !new.is_empty() {
            let described = cuda::describe(cubin.bytes(), &addresses, cubin.functions(&addresses));
            known.extend(new.into_iter().map(place).zip(described.map(Arc::new)));
        }
        for (&address, &offset) in offsets {
            let is_barrier = cubin::is_barrier(&cubin.bytes()[offset as usize..]);
            (self.found).insert((device, address), (place(offset), is_barrier));
            let described = known.get(&place(offset)).cloned().unwrap_or_default();
            self.described.insert(place(offset), described);
        }
    }

    pub fn place(&self, address: DeviceAddress) -> CodeAddress {
        self.found.get(&address).map_or(UNKNOWN, |found| found.0)
    }

    pub fn is_barrier(&self, address: DeviceAddress) -> bool {
        self.found.get(&address).is_some_and(|found| found.1)
    }

    pub fn location(&self, place: CodeAddress) -> Option<&Location> {
        Some(&self.described.get(&place)?.location)
    }

    pub fn function(&self, address: DeviceAddress) -> Option<&str> {
        self.location(self.place(address))?
            .outer
            .function
            .as_deref()
    }

    /// `owner` is the user whose job this is.
    pub fn symbols(
        &self,
        places: &BTreeSet<CodeAddress>,
        site: &FileLocation,
        owner: u32,
    ) -> Symbols {
        let described = places
            .iter()
            .filter_map(|at| Some((*at, &**self.described.get(at)?)));
        let mut symbols = cuda::excerpts(described.clone().map(|(_, it)| it), site, owner);
        for (place, described) in described {
            symbols.locations.insert(place, described.location.clone());
            symbols
                .modules
                .entry(place.module)
                .or_insert_with(|| Module {
                    path: "[cubin]".to_owned(),
                    build_id: Vec::new(),
                    role: ModuleRole::Program,
                });
        }
        symbols
    }
}

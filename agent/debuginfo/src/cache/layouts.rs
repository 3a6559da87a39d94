//! The layouts of the structures in one small file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::slot::Slot;
use crate::dwarf::{DebugInfo, StructLayout};
use crate::elf::{Elf, FileLocation};

/// Its methods block if the cache's file system does.
pub struct CachedLayouts {
    info: DebugInfo,
    slot: Option<Slot>,
    known: BTreeMap<String, Option<StructLayout>>,
    is_saved: bool,
}

impl CachedLayouts {
    /// Only `file` itself is read, and it must not be changed in place.
    pub fn new(folder: Option<&Path>, file: &Arc<Elf>) -> Self {
        let slot = folder.and_then(|it| Some(Slot::new(it, super::key("layouts", [file])?)));
        Self {
            info: DebugInfo::of_files(file, None, &FileLocation::default()),
            known: slot.as_ref().and_then(Slot::load).unwrap_or_default(),
            slot,
            is_saved: true,
        }
    }

    /// As [`DebugInfo::layout`].
    pub fn layout(&mut self, name: &str) -> Option<StructLayout> {
        let read = || {
            self.is_saved = false;
            self.info.layout(name)
        };
        self.known.entry(name.into()).or_insert_with(read).clone()
    }

    pub fn save(&mut self) {
        if let (false, Some(slot)) = (std::mem::replace(&mut self.is_saved, true), &self.slot) {
            slot.store(&self.known);
        }
    }

    #[cfg(test)]
    pub(super) fn has_read_its_file(&self) -> bool {
        !self.is_saved
    }
}

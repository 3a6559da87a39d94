//! The reductions that mpi4py makes of sends and receives: `reduce`, `allreduce`, `scan` and
//! `exscan`.
//!
//! The first of them duplicates the communicator. Each then takes the next tag on that duplicate,
//! and every member sends or receives with it. They are no collectives to MPI, so they are kept in
//! a second history of the original, along with its other collectives.

use whyhang_recorder_abi::layout::{ANY, PackedCall};

use super::histories::History;
use super::paths::PathId;
use super::state::SharedState;
use crate::sys;

impl SharedState {
    /// For a blocking send or receive in a rank that runs Python.
    pub fn note_pickling(&mut self, handle: u64, tag: i32, path: PathId, from: u64) -> Option<()> {
        let line = self.paths.python_part(path);
        let duplicate = self.object(handle)?;
        let (site, known) = (duplicate.site, duplicate.full_history);
        let is_first = known.original == 0;
        (known.original_index != 0 && (is_first || tag != known.tag)).then_some(())?;
        // No method of mpi4py but these makes a duplicate and uses it.
        if is_first
            && !(tag == 0
                && line != path
                && self.paths.python_part(self.paths.id(site)) == line
                && sys::module_of(from as usize).is_some_and(|module| module.is(&["MPI."])))
        {
            self.object(handle)?.full_history.original_index = 0;
            return None;
        }
        let digest = self.paths.digest(line);
        let original = self.object_at(known.original_index)?;
        let id = Some(original.id).filter(|&id| is_first || id == known.original)?;
        if original.full_history.pickling == 0 {
            original.full_history.pickling = History::create(id);
        }
        if let [_, Some(history)] = History::both_of(original) {
            history.push(
                PackedCall::new(PackedCall::PICKLING, ANY, 0, path.0),
                digest,
            );
        }
        let kept = &mut self.object(handle)?.full_history;
        (kept.original, kept.tag) = (id, tag);
        Some(())
    }
}

//! What each register and memory cell holds at a point of a function. This depends only on the
//! binary, so each function is analysed once for all ranks of a host.

mod execution;
mod function;
mod graph;
mod image;
mod joins;
mod state;
#[cfg(test)]
mod tests;
mod values;

use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use whyhang_debuginfo::binary::Binary;
use whyhang_model::ModuleId;
use whyhang_target::sync::lock;

pub use self::function::{Function, Point, Site};
pub use self::image::Image;
pub use self::state::Cell;
pub use self::values::{Node, Root, Value};

/// A hung job stands in a few functions. One that is watched for days passes through many.
const MAX_FUNCTIONS: usize = 256;
const MAX_IMAGES: usize = 256;

type LazyFunction = Arc<OnceLock<Option<Arc<Function>>>>;

/// The binaries and functions that have been needed so far.
#[derive(Default)]
pub struct Code {
    images: Mutex<HashMap<ModuleId, Arc<Image>>>,
    functions: Mutex<HashMap<(ModuleId, u64), LazyFunction>>,
}

impl Code {
    pub(crate) fn image(&self, binary: &Arc<Binary>) -> Arc<Image> {
        let mut images = lock(&self.images);
        if images.len() > MAX_IMAGES {
            images.clear();
        }
        let new = || Arc::new(Image::new(Arc::clone(binary)));
        Arc::clone(images.entry(binary.id).or_insert_with(new))
    }

    /// The function that begins at the link-time address `entry`. The first rank to ask decodes it,
    /// and the others wait.
    pub(crate) fn function(&self, binary: &Arc<Binary>, entry: u64) -> Option<Arc<Function>> {
        let slot = {
            let mut functions = lock(&self.functions);
            if functions.len() > MAX_FUNCTIONS {
                functions.clear();
            }
            Arc::clone(functions.entry((binary.id, entry)).or_default())
        };
        let decode = || Function::new(self.image(binary), entry).map(Arc::new);
        slot.get_or_init(decode).clone()
    }
}

//! An MPI error under a fatal handler.

use crate::findings::Finding;
use crate::findings::context::Context;

pub fn find<'a>(_context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    Vec::new()
}

//! Ranks that disagree about the counts or neighbours of a collective call.

use crate::findings::Finding;
use crate::findings::context::Context;

pub fn find<'a>(_context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    Vec::new()
}

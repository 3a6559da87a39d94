//! Ranks that repeat one loop for far longer than it ever took.

use crate::findings::Finding;
use crate::findings::context::Context;

pub fn find<'a>(_context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    Vec::new()
}

//! The first collective call in which the histories of ranks differ.

use crate::findings::Finding;
use crate::findings::context::Context;

pub fn find<'a>(_context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    Vec::new()
}

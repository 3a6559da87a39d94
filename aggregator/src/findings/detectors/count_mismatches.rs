//! Ranks that disagree about the counts or neighbours of a collective call.

use crate::findings::Finding;
use crate::findings::context::Context;

pub fn find<'a>(_context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    Vec::new()
}

/// Adds a mismatch to the finding of a rank that has failed in that call.
pub fn explain_failure<'a>(_context: &Context<'a, '_>, _findings: &mut [&mut Finding<'a>]) {}

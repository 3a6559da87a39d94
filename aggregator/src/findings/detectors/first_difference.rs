//! The first collective call in which the histories of ranks differ.

use crate::findings::Finding;
use crate::findings::context::Context;
use whyhang_analysis::histories::Difference;

pub fn compare<'a>(_context: &Context<'a, '_>) -> Vec<Difference<'a>> {
    Vec::new()
}

pub fn find<'a>(_context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    Vec::new()
}

pub fn explain<'a>(_context: &Context<'a, '_>, _findings: &mut [&mut Finding<'a>]) {}

pub fn is_consequence(_context: &Context, _finding: &Finding) -> bool {
    false
}

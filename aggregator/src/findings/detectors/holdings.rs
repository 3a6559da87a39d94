//! What a culprit still holds: locks, requests and nonblocking collectives.

use crate::findings::Finding;
use crate::findings::context::Context;

pub fn mention<'a>(_context: &Context<'a, '_>, _findings: &mut [&mut Finding<'a>]) {}

//! Why a process could not be read.

use whyhang_model::gap::ProcessReason;

use super::Explanation;

pub fn explain(reason: &ProcessReason) -> Explanation {
    match *reason {}
}

//! What the core files of a job lack.

use whyhang_model::gap::PostmortemReason;

use super::Explanation;

pub fn explain(reason: &PostmortemReason) -> Explanation {
    match *reason {}
}

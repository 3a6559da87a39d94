//! What a sample of a rank lacks.

use whyhang_model::gap::SamplingReason;

use super::Explanation;

pub fn explain(reason: &SamplingReason) -> Explanation {
    match *reason {}
}

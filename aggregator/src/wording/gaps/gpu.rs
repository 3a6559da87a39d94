//! Why the waves of a GPU are unknown.

use whyhang_model::gap::GpuReason;

use super::Explanation;

pub fn explain(reason: &GpuReason) -> Explanation {
    match *reason {}
}

//! Why a binary gives no names or lines.

use whyhang_model::gap::BinaryReason;

use super::Explanation;

pub fn explain(reason: &BinaryReason) -> Explanation {
    match *reason {}
}

//! Why a host, or the agent on it, gave nothing about a rank.

use whyhang_model::gap::HostReason;

use super::Explanation;

pub fn explain(reason: &HostReason) -> Explanation {
    match *reason {}
}

//! Why message queues are unknown.

use whyhang_model::gap::QueueReason;

use super::Explanation;

pub fn explain(reason: &QueueReason) -> Explanation {
    match *reason {}
}

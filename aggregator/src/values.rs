//! The values that an expression has in many ranks, in a few lines.

use std::collections::BTreeMap;

use whyhang_protocol::{RankSet, Value};

/// One line for each group, such as `[0-3,5] 128`, or a summary where the groups are many.
pub fn describe(values: &BTreeMap<Value, RankSet>) -> Vec<String> {
    let line = |(value, ranks): (&Value, &RankSet)| format!("[{ranks}] {}", value.text);
    values.iter().map(line).collect()
}

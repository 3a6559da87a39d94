//! A history from runs of calls, for generated jobs and for described ones.

use whyhang_model::{CommunicatorId, History, HistoryCall, Segment};

/// Each run is a cycle, with the number of calls that go round it. An empty cycle is forgotten calls.
pub fn from_runs(
    object: CommunicatorId,
    runs: impl IntoIterator<Item = (Vec<HistoryCall>, u64)>,
) -> History {
    let (mut calls, mut segments, mut made) = (Vec::new(), Vec::new(), 0);
    for (cycle, length) in runs {
        let cycle = Vec::from_iter(cycle.into_iter().take(length as usize).map(|call| {
            let known = calls.iter().position(|it| *it == call);
            known.unwrap_or_else(|| {
                calls.push(call);
                calls.len() - 1
            }) as u32
        }));
        segments.extend((!cycle.is_empty()).then_some(Segment {
            first: made + 1,
            length,
            cycle,
        }));
        made += length;
    }
    History {
        object,
        length: made,
        is_pickling: calls.iter().any(|call| call.is_pickling),
        calls,
        segments,
        checkpoints: Vec::new(),
    }
}

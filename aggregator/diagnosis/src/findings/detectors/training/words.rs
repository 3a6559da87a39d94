//! Words for calls that a flight recorder or NCCL has noted, and for where ranks stand.

use whyhang_analysis::stacks::frames::{self, ShownFrame};
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::stacks::{call_paths, describe};
use whyhang_analysis::training::{AwaitedCall, GroupWait};
use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::{CallPath, LoggedCall, RankSet, Snapshot};

use crate::findings::Mention;

pub const SAME_ORDER: &str =
    "All members of a group must make the same collective calls in the same order.";

/// `ranks 0,2 are in all_reduce at train.py:21`
pub fn standing(ranks: &RankSet, positions: &Positions) -> String {
    let (doing, site) = (
        describe::activities(positions),
        describe::common_site(positions),
    );
    format!("{} {doing}{site}", english::ranks_are(ranks))
}

/// `ranks 0,2 have`
pub fn ranks_have(ranks: &RankSet) -> String {
    format!("{} {}", english::ranks(ranks), agree(ranks, "has", "have"))
}

/// `all_reduce at train.py:21`, or `all_reduce of Float[8, 16] at train.py:21`
pub fn call(snapshot: &Snapshot, call: &LoggedCall, with_inputs: bool) -> String {
    let input = call.inputs.first().filter(|_| with_inputs);
    let input = input.map(|it| format!(" of {}{:?}", it.element, it.shape));
    let site = at(snapshot, &call.path);
    format!("{}{}{site}", call.operation, input.unwrap_or_default())
}

/// `ranks 0,2 have begun all_reduce at train.py:21`
pub fn begun(snapshot: &Snapshot, wait: &GroupWait) -> String {
    let what = match wait.call {
        AwaitedCall::Logged { call: own, .. } => call(snapshot, own, false),
        AwaitedCall::Counted { operation, .. } => operation.to_owned(),
        AwaitedCall::Transfer(transfer) => {
            let what = if transfer.is_send {
                "a send to"
            } else {
                "a receive from"
            };
            let peer = transfer.peer.map(|peer| format!("rank {peer}"));
            let site = at(snapshot, &transfer.path);
            format!("{what} {}{site}", peer.as_deref().unwrap_or("another rank"))
        }
    };
    format!("{} begun {what}", ranks_have(&wait.waiting))
}

/// The same in a whole sentence, with the call's number and the ranks that it lacks.
pub fn unfinished(snapshot: &Snapshot, wait: &GroupWait) -> String {
    let (begun, group) = (begun(snapshot, wait), &wait.group.name);
    let lacking = ranks_have(&wait.absent);
    english::sentence(&match wait.call {
        AwaitedCall::Logged { number, .. } => {
            let number = english::number(number);
            format!("{begun} as collective {number} of {group}, and {lacking} not")
        }
        AwaitedCall::Counted { operation, count } => format!(
            "on {group}, {} launched {operation} {}, and {lacking} launched it less often",
            ranks_have(&wait.waiting),
            english::count(count, "time"),
        ),
        AwaitedCall::Transfer(_) => begun,
    })
}

/// The user's line in a recorded path.
pub fn mention<'a>(
    snapshot: &'a Snapshot,
    ranks: &RankSet,
    path: &CallPath,
    verb: &'static str,
) -> Option<Mention<'a>> {
    let site = site(snapshot, path)?;
    Some(Mention {
        ranks: ranks.clone(),
        line: site.source?,
        function: site.function,
        verb,
    })
}

fn at(snapshot: &Snapshot, path: &CallPath) -> String {
    let site = site(snapshot, path);
    (site.as_ref().and_then(describe::at_frame)).unwrap_or_default()
}

fn site<'a>(snapshot: &'a Snapshot, path: &CallPath) -> Option<ShownFrame<'a>> {
    frames::site(&call_paths::shown_frames(&snapshot.symbols, &path.0)).cloned()
}

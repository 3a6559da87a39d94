//! A remembered call under the name and at the line by which the user knows it.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{History, HistoryCall, Symbols};

use crate::stacks::frames::{FrameOwner, ShownFrame};
use crate::stacks::position::Position;
use crate::stacks::{call_paths, describe};

/// The distinct calls of a history in which wrappers are looked for.
const MAX_CALLS: usize = 1024;

pub struct NamedCall<'a> {
    /// `MPI_Allreduce`, `mpi4py's allreduce`
    pub call: String,
    pub is_pickling: bool,
    /// The library's function that made it, such as `VecNorm`.
    pub library: Option<&'a str>,
    /// The user's line, outside any wrapper.
    pub site: Option<ShownFrame<'a>>,
    /// The user's innermost line, if that is in a wrapper.
    pub wrapper: Option<ShownFrame<'a>>,
}

pub struct CallNames<'a> {
    symbols: &'a Symbols,
    /// For the user's innermost line of each call, the lines that have led to it.
    callers: BTreeMap<ShownFrame<'a>, BTreeSet<ShownFrame<'a>>>,
}

impl<'a> CallNames<'a> {
    pub fn new<'h>(symbols: &'a Symbols, histories: impl IntoIterator<Item = &'h History>) -> Self {
        let mut names = Self {
            symbols,
            callers: BTreeMap::new(),
        };
        let calls = (histories.into_iter()).flat_map(|it| it.calls.iter().take(MAX_CALLS));
        for call in calls {
            let mut frames = users_frames(&names.position(call)).into_iter();
            if let (Some(innermost), Some(caller)) = (frames.next(), frames.next()) {
                names.callers.entry(innermost).or_default().insert(caller);
            }
        }
        names
    }

    fn position(&self, call: &HistoryCall) -> Position<'a> {
        call_paths::position(self.symbols, &call.path.0, &call.call)
    }

    /// The line is one that tells it from `counterpart`, if there is such a line.
    pub fn name(&self, call: &HistoryCall, counterpart: Option<&HistoryCall>) -> NamedCall<'a> {
        let position = self.position(call);
        let frames = users_frames(&position);
        let shared = counterpart.map_or(0, |other| {
            let other = users_frames(&self.position(other));
            frames
                .iter()
                .zip(&other)
                .take_while(|(a, b)| a == b)
                .count()
        });
        let callers = frames
            .first()
            .and_then(|innermost| self.callers.get(innermost));
        let depth = match shared {
            1.. if shared < frames.len() => shared,
            _ => usize::from(frames.len() > 1 && callers.is_some_and(|all| all.len() > 1)),
        };
        let method = call.call.name().trim_start_matches("MPI_").to_lowercase();
        let method = position.pickling.or(call.is_pickling.then_some(&method));
        NamedCall {
            call: method.map_or(call.call.name().to_owned(), describe::pickling),
            is_pickling: method.is_some(),
            library: position.library_call(),
            site: frames.get(depth).cloned(),
            wrapper: frames.first().filter(|_| depth > 0).cloned(),
        }
    }
}

/// Innermost first.
fn users_frames<'a>(position: &Position<'a>) -> Vec<ShownFrame<'a>> {
    let Some(site) = position.site() else {
        return Vec::new();
    };
    let above = position
        .path
        .iter()
        .rev()
        .skip_while(|&frame| frame != site);
    let callers = above
        .skip(1)
        .filter(|frame| frame.owner == FrameOwner::User);
    std::iter::once(site).chain(callers).cloned().collect()
}

/// `on MPI_COMM_WORLD`, for the numbers of a history's calls.
pub fn on_object(name: &str, is_pickling: bool) -> String {
    match is_pickling {
        true => format!("on {name}, from its first pickling reduction"),
        false => format!("on {name}"),
    }
}

//! The ranks that have failed in one way at one line.

use std::collections::BTreeMap;

use whyhang_analysis::stacks::call_paths;
use whyhang_analysis::stacks::frames::{FrameOwner, ShownFrame};
use whyhang_model::EarlierFailureKind::{Exception, FailedCheck, RuntimeError, Signal, Stop};
use whyhang_model::{EarlierFailure, EarlierFailureKind, ExceptionStage, RankSet, Snapshot};

use crate::findings::FindingKind;

#[derive(Clone)]
pub struct Failed<'a> {
    /// That of the first rank. The messages and addresses of the others may differ.
    pub first: &'a EarlierFailure,
    pub ranks: RankSet,
    /// The user's own line, or else the last frame of a library.
    pub site: Option<ShownFrame<'a>>,
    members: Vec<(&'a EarlierFailure, &'a RankSet)>,
}

impl<'a> Failed<'a> {
    /// Those that come first in a chain of failures come first, and then the smaller groups.
    pub fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Self>::new();
        for (failure, ranks) in &snapshot.earlier_failures {
            let frames = call_paths::shown_frames(&snapshot.symbols, &failure.path);
            let site = (frames.into_iter().filter(ShownFrame::is_programs))
                .max_by_key(|frame| (frame.owner == FrameOwner::User, frame.source.is_some()));
            let key = (without_details(&failure.kind), site.clone());
            let group = groups.entry(key).or_insert_with(|| Self {
                first: failure,
                ranks: RankSet::default(),
                site,
                members: Vec::new(),
            });
            group.members.push((failure, ranks));
        }
        let whole =
            |group: &Self| group.among(&RankSet::union_of(group.members.iter().map(|it| it.1)));
        let mut groups = Vec::from_iter(groups.values().map(whole));
        groups.sort_by_key(|it| (precedence(it.kind()), it.ranks.len(), it.ranks.first()));
        groups
    }

    /// Only these of its ranks.
    pub fn among(&self, ranks: &RankSet) -> Self {
        let mut members = self.members.clone();
        members.retain(|(_, own)| !own.is_disjoint(ranks));
        let first = members.iter().min_by_key(|(_, own)| (*own & ranks).first());
        Self {
            first: first.map_or(self.first, |it| it.0),
            ranks: ranks.clone(),
            site: self.site.clone(),
            members,
        }
    }

    pub fn kind(&self) -> &'a EarlierFailureKind {
        &self.first.kind
    }

    pub fn is_part_of(&self, group: &Self) -> bool {
        (group.members.iter()).any(|(failure, _)| *failure == self.first)
    }

    pub fn has_one_message(&self) -> bool {
        (self.members.iter()).all(|(failure, _)| failure.message == self.first.message)
    }

    /// None for a caught exception: the fault is then what its catch block does.
    pub fn finding_kind(&self) -> Option<FindingKind> {
        match self.kind() {
            Signal { .. } | FailedCheck => Some(FindingKind::FatalSignal),
            Stop { .. } | RuntimeError => Some(FindingKind::RuntimeError),
            Exception { stage, .. } => {
                (*stage <= ExceptionStage::InFlight).then_some(FindingKind::UncaughtException)
            }
        }
    }
}

fn without_details(kind: &EarlierFailureKind) -> EarlierFailureKind {
    let mut kind = kind.clone();
    match &mut kind {
        Signal { address, .. } => *address = None,
        Exception {
            stage: ExceptionStage::Finished { calls_since },
            ..
        } => *calls_since = 0,
        _ => {}
    }
    kind
}

/// `std::terminate` raises a signal, and a signal's handler may fail a check or stop.
fn precedence(kind: &EarlierFailureKind) -> u8 {
    match kind {
        Exception {
            stage: ExceptionStage::Uncaught,
            ..
        } => 0,
        Signal { .. } => 1,
        RuntimeError | Stop { .. } | FailedCheck => 2,
        Exception {
            stage: ExceptionStage::InFlight,
            ..
        } => 3,
        Exception {
            stage: ExceptionStage::Handled,
            ..
        } => 4,
        Exception { .. } => 5,
    }
}

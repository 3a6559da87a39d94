//! Pure functions from a snapshot to merged stacks, findings and rendered reports.

mod diagnosis;
mod messages;
mod phrase;
mod position;
mod render;
mod stacks;
mod tree;
mod view;

use whyhang_protocol::Snapshot;

pub use diagnosis::Verdict;
pub use view::Detail;

use crate::diagnosis::Diagnosis;
use crate::messages::Messages;
use crate::stacks::StackGroup;

pub struct Report<'a> {
    snapshot: &'a Snapshot,
    detail: Detail,
    diagnosis: Diagnosis<'a>,
    stacks: Vec<StackGroup<'a>>,
    messages: Messages<'a>,
}

impl<'a> Report<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        Self {
            snapshot,
            detail,
            diagnosis: diagnosis::diagnose(snapshot),
            messages: Messages::new(snapshot),
            stacks: stacks::group(snapshot, detail),
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.diagnosis.verdict
    }

    /// With ANSI styles, which the writer strips where they are not wanted.
    pub fn text(&self) -> String {
        render::text::render(self)
    }

    pub fn json(&self) -> String {
        render::json::render(self)
    }
}

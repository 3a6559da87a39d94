//! Pure functions from a snapshot to merged stacks, findings and rendered reports.
//!
//! Each module uses only those before it: `wording`, `stacks`, `messages`, `waits`, `findings`,
//! `report` and `diff`, `render`.

mod diff;
mod findings;
mod messages;
mod render;
mod report;
mod stacks;
pub mod values;
mod waits;
pub mod wording;

pub use diff::Diff;
pub use findings::Verdict;
pub use render::answers;
pub use report::Report;
pub use stacks::frames::Detail;

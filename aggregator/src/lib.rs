//! Pure functions from a snapshot to findings and rendered reports.
//!
//! Each module uses only those before it: `findings`, `report` and `diff`, `render`.

mod diff;
mod findings;
mod render;
mod report;
pub mod values;

pub use diff::Diff;
pub use findings::Verdict;
pub use findings::checks::{races_to_try, suppressions};
pub use render::answers;
pub use report::Report;
pub use whyhang_analysis::stacks::frames::Detail;

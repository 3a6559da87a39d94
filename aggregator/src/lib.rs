//! Pure functions from a snapshot to rendered reports.
//!
//! Each module uses only those before it: `report` and `diff`, `render`.

mod array_values;
mod diff;
mod render;
mod report;
pub mod values;

pub use diff::Diff;
pub use render::{answers, plots};
pub use report::Report;
pub use whyhang_analysis::stacks::frames::Detail;
pub use whyhang_diagnosis::findings::Verdict;
pub use whyhang_diagnosis::findings::checks::{races_to_try, suppressions};

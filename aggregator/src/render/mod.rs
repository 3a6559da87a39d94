//! The report's formats.

pub mod answers;
mod checks;
mod diff;
mod dot;
mod evidence;
mod folded;
mod gpu_answers;
mod histories;
mod hosts;
mod html;
mod json;
mod json_arguments;
mod json_checks;
mod json_messages;
mod junit;
mod merged;
mod messages;
mod outline;
mod page;
mod parts;
pub mod plots;
mod results;
mod sarif;
mod stop_answers;
mod text;
mod variables;
mod waves;

use crate::diff::Diff;
use crate::report::Report;

impl Report<'_> {
    /// With ANSI styles, which the writer strips where they are not wanted.
    pub fn text(&self) -> String {
        text::render(self)
    }

    pub fn json(&self) -> String {
        json::render(self)
    }

    /// One page that needs no other file.
    pub fn html(&self) -> String {
        html::render(self)
    }

    /// The merged stacks for Graphviz, with STAT's attributes.
    pub fn dot(&self) -> String {
        dot::render(self)
    }

    /// The stacks for flame-graph tools.
    pub fn folded(&self) -> String {
        folded::render(self)
    }

    pub fn sarif(&self) -> String {
        sarif::render(self)
    }

    pub fn junit(&self) -> String {
        junit::render(self)
    }
}

impl Diff {
    /// With ANSI styles, which the writer strips where they are not wanted.
    pub fn text(&self) -> String {
        diff::text(self)
    }

    pub fn json(&self) -> String {
        diff::json(self)
    }
}

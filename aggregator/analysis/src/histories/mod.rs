//! The first collective call in which the histories of ranks differ.

use whyhang_model::History;

#[derive(Clone)]
pub struct Difference<'a> {
    pub history: &'a History,
}

//! A loop from which all recent MPI calls of a rank have come.

use serde::{Deserialize, Serialize};

use crate::CodeAddress;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repetition {
    pub site: Option<CodeAddress>,
}

impl Repetition {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.site.into_iter()
    }
}

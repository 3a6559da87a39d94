//! A failure that a rank has met, and has not yet died of.

use serde::{Deserialize, Serialize};

use crate::CodeAddress;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EarlierFailure {
    pub site: Option<CodeAddress>,
}

impl EarlierFailure {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.site.into_iter()
    }
}

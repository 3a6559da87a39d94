//! What a thread waits for outside MPI.

use serde::{Deserialize, Serialize};

use crate::CodeAddress;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OutsideWait {
    pub site: Option<CodeAddress>,
}

impl OutsideWait {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.site.into_iter()
    }
}

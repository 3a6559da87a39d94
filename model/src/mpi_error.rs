//! An MPI error that ends the job.

use serde::{Deserialize, Serialize};

use crate::CodeAddress;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MpiError {
    pub site: Option<CodeAddress>,
}

impl MpiError {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.site.into_iter()
    }
}

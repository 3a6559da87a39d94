//! Telling the user of work that takes a moment, from whichever of whyhang's processes does it.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Activity {
    /// With the file name of the MPI library.
    Calibrating { library: String },
}

static REPORTER: OnceLock<Box<dyn Fn(Activity) + Send + Sync>> = OnceLock::new();

/// Only the first call has an effect.
pub fn report_to(reporter: impl Fn(Activity) + Send + Sync + 'static) {
    let _ = REPORTER.set(Box::new(reporter));
}

pub fn report(activity: Activity) {
    if let Some(reporter) = REPORTER.get() {
        reporter(activity);
    }
}

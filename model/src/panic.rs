//! A panic in one of whyhang's own processes.

use serde::{Deserialize, Serialize};

const MAX_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Panic {
    /// The file, line and column in whyhang's source.
    pub location: String,
    pub message: String,
    /// Set if it happened in an agent, or in a child of one.
    pub host: Option<String>,
}

impl Panic {
    /// Keeps the beginning of each text's first line.
    pub fn new(location: &str, message: &str) -> Self {
        let shorten = |text: &str| {
            let line = text.lines().next().unwrap_or_default();
            line.chars().take(MAX_CHARS).collect()
        };
        Self {
            location: shorten(location),
            message: shorten(message),
            host: None,
        }
    }
}

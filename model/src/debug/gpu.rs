//! What a debugger can ask about GPUs, after ROCgdb's commands.

use serde::{Deserialize, Serialize};

use super::GpuRefusal;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// With the ids that are wanted, as they were typed and as numbers.
    List(Listing, Option<(String, Vec<u32>)>),
    FindQueue(String),
    Architecture,
    Convenience,
    /// Whether it is safe to run only the current thread.
    CanLock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Listing {
    Agents,
    Queues,
    Dispatches,
}

impl Listing {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Agents => "agents",
            Self::Queues => "queues",
            Self::Dispatches => "dispatches",
        }
    }
}

/// The indexes of the texts in which a regular expression is found. Brackets are plain characters
/// in gdb's expressions, so a text that holds the pattern itself counts too.
pub fn matches<'a>(
    pattern: &str,
    texts: impl Iterator<Item = &'a str>,
) -> Result<Vec<usize>, GpuRefusal> {
    let regex = regex_lite::Regex::new(pattern);
    let is_found =
        |text: &str| text.contains(pattern) || regex.as_ref().is_ok_and(|it| it.is_match(text));
    let found = Vec::from_iter(texts.enumerate().filter(|it| is_found(it.1)).map(|it| it.0));
    match regex {
        Err(error) if found.is_empty() => Err(GpuRefusal::InvalidPattern {
            pattern: pattern.to_owned(),
            message: error.to_string(),
        }),
        _ => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pasted_target_id_finds_itself_and_a_broken_pattern_is_refused() {
        let texts = ["AMDGPU Queue 1:1 (QID 0)", "AMDGPU Queue 2:2 (QID 1)"];
        let find = |pattern| super::matches(pattern, texts.into_iter());
        assert_eq!(find(texts[1]), Ok(vec![1]));
        assert_eq!(find(r"QID [01]\)$"), Ok(vec![0, 1]));
        assert_eq!(find("QID 7"), Ok(vec![]));
        assert!(find("[").is_err());
    }
}

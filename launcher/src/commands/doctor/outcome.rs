//! What a check found, and how that is shown.

use std::fmt;

use clap::builder::styling::{AnsiColor, Style};
use whyhang_model::{Gap, printable};

const WIDTH: usize = 100;
const WORD_WIDTH: usize = 9;
const TOPIC_WIDTH: usize = 12;

pub enum Outcome {
    Works(String),
    /// The machine does not have it, which is no fault.
    Absent(String),
    Untried(String),
    Problem {
        why: String,
        remedy: String,
    },
}

pub struct Line {
    topic: &'static str,
    outcome: Outcome,
}

impl Outcome {
    pub fn works(what: impl Into<String>) -> Self {
        Self::Works(what.into())
    }

    pub fn absent(what: impl Into<String>) -> Self {
        Self::Absent(what.into())
    }

    pub fn untried(why: impl Into<String>) -> Self {
        Self::Untried(why.into())
    }

    pub fn problem(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (why, remedy) = (why.into(), remedy.into());
        Self::Problem { why, remedy }
    }

    pub fn of(self, topic: &'static str) -> Line {
        Line {
            topic,
            outcome: self,
        }
    }
}

impl From<&Gap> for Outcome {
    fn from(gap: &Gap) -> Self {
        let gap = whyhang_analysis::wording::gaps::explain(&gap.reason);
        Self::problem(&gap.why, &gap.remedy)
    }
}

impl Line {
    pub fn is_untried(&self) -> bool {
        matches!(self.outcome, Outcome::Untried(_))
    }

    pub fn is_problem(&self) -> bool {
        matches!(self.outcome, Outcome::Problem { .. })
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, style, text, remedy) = match &self.outcome {
            Outcome::Works(what) => ("ok", AnsiColor::Green.on_default(), what, None),
            Outcome::Absent(what) => ("absent", Style::new().dimmed(), what, None),
            Outcome::Untried(why) => ("untried", Style::new().dimmed(), why, None),
            Outcome::Problem { why, remedy } => {
                let remedy = Some(format!("Remedy: {remedy}"));
                ("problem", AnsiColor::Red.on_default().bold(), why, remedy)
            }
        };
        // Paths and options stay whole, so that they can be copied.
        let layout = textwrap::Options::new(WIDTH - WORD_WIDTH - TOPIC_WIDTH)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let paragraphs = [text].into_iter().chain(&remedy);
        let lines = paragraphs.map(|text| textwrap::fill(&printable(text), &layout));
        let indent = format!("\n{}", " ".repeat(WORD_WIDTH + TOPIC_WIDTH));
        let (topic, text) = (self.topic, Vec::from_iter(lines).join("\n"));
        let text = text.replace('\n', &indent);
        writeln!(
            f,
            "{style}{word:WORD_WIDTH$}{style:#}{topic:TOPIC_WIDTH$}{text}"
        )
    }
}

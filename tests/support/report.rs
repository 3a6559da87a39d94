use std::collections::BTreeMap;
use std::process::Output;

use serde::Deserialize;
use whyhang_model::{Rank, RankSet};

pub const CALIBRATING: &str = "whyhang: learning where";

#[derive(Debug)]
pub struct Outcome {
    /// None after a fatal signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Outcome {
    /// The lines on standard error, but for the one that announces a calibration.
    pub fn complaints(&self) -> Vec<&str> {
        let lines = self.stderr.lines();
        lines.filter(|line| !line.contains(CALIBRATING)).collect()
    }

    /// One message with all of `words`, status 125, and nothing else.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        assert_eq!((self.status, &*self.stdout), (Some(125), ""), "{self:?}");
        assert_eq!(self.stderr.matches("whyhang: ").count(), 1, "{self:?}");
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "{words:?} {self:?}"
        );
    }
}

pub fn ranks(text: &str) -> RankSet {
    text.parse().unwrap()
}

#[derive(Debug, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub size: u32,
    pub verdict: String,
    pub findings: Vec<Finding>,
    pub stacks: Vec<Stack>,
    pub messages: Vec<Message>,
    pub collective_traffic: Vec<Message>,
    pub communicators: Vec<Communicator>,
    pub queues_read: String,
    pub waves: Vec<Waves>,
    pub gpus_read: String,
    pub gaps: Vec<Gap>,
    pub hosts: BTreeMap<String, String>,
    pub pids: BTreeMap<u32, i32>,
    pub sampling: BTreeMap<String, f64>,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub culprits: String,
    pub waiting: String,
    pub summary: String,
    pub consequence: Option<String>,
    pub evidence: Vec<String>,
    pub next_step: String,
    pub sites: Vec<Site>,
    pub values: Vec<Variable>,
}

#[derive(Debug, Deserialize)]
pub struct Variable {
    pub name: String,
    pub groups: Vec<VariableGroup>,
}

#[derive(Debug, Deserialize)]
pub struct VariableGroup {
    pub ranks: RankSet,
    pub known: bool,
    pub value: String,
}

impl Finding {
    /// All of its sentences.
    pub fn words(&self) -> String {
        let all = [&self.summary].into_iter().chain(&self.consequence);
        let all = all.chain(&self.evidence).chain([&self.next_step]);
        Vec::from_iter(all.map(String::as_str)).join(" ")
    }

    pub fn points_to(&self, file: &str, line: u32) -> bool {
        (self.sites.iter())
            .any(|site| site.file.as_deref() == Some(file) && site.line == Some(line))
    }

    pub fn value(&self, name: &str, rank: u32) -> Option<&str> {
        let variable = self.values.iter().find(|variable| variable.name == name)?;
        let group = variable
            .groups
            .iter()
            .find(|it| it.ranks.contains(Rank(rank)))?;
        Some(&group.value)
    }
}

#[derive(Debug, Deserialize)]
pub struct Site {
    pub ranks: RankSet,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Debug, Deserialize)]
pub struct Stack {
    pub ranks: RankSet,
    pub main: bool,
    pub frames: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Waves {
    pub ranks: RankSet,
    pub count: u64,
    pub kernel: Option<String>,
    pub state: String,
    pub fault: Option<String>,
    pub divergent: u64,
    pub cut_short: bool,
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    #[serde(default)]
    pub inlined: bool,
    pub found_by: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Gap {
    pub ranks: RankSet,
    pub what: String,
    pub why: String,
    pub remedy: String,
}

#[derive(Debug, Deserialize)]
pub struct Communicator {
    pub name: String,
    pub size: u32,
    pub group: String,
    pub remote_group: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Message {
    rank: u32,
    queue: String,
    peer: serde_json::Value,
    tag: serde_json::Value,
    bytes: Option<u64>,
    communicator: String,
    #[serde(default)]
    probe: bool,
}

impl Message {
    /// Sorted lines of the form `RANK QUEUE PEER tag TAG[: BYTES][ on COMMUNICATOR]`.
    pub fn lines(messages: &[Self]) -> Vec<String> {
        let line = |message: &Self| {
            let Self {
                rank, peer, tag, ..
            } = message;
            let queue = if message.probe {
                "probe"
            } else {
                &message.queue
            };
            let bytes = message
                .bytes
                .map_or(String::new(), |bytes| format!(": {bytes}"));
            let line = format!(
                "{rank} {queue} {peer} tag {tag}{bytes} on {}",
                message.communicator
            );
            line.replace('"', "").replace(" on MPI_COMM_WORLD", "")
        };
        let mut lines: Vec<_> = messages.iter().map(line).collect();
        lines.sort();
        lines
    }
}

impl Report {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        let report: Self = serde_json::from_str(json).unwrap_or_else(|e| panic!("{e}\n{json}"));
        assert_eq!(report.schema, 1);
        report
    }

    /// The rank's main thread, or its first other one.
    pub fn frames(&self, rank: u32) -> &[Frame] {
        let stack = self.stacks.iter().find(|s| s.ranks.contains(Rank(rank)));
        stack.map_or(&[], |stack| &stack.frames)
    }

    pub fn functions(&self, rank: u32) -> Vec<&str> {
        self.frames(rank)
            .iter()
            .map(|f| f.function.as_str())
            .collect()
    }

    pub fn is_in(&self, rank: u32, function: &str) -> bool {
        self.functions(rank).contains(&function)
    }

    /// The ranks whose main thread is in `function`.
    pub fn ranks_in(&self, function: &str) -> String {
        let is_in = |s: &&Stack| s.main && s.frames.iter().any(|f| f.function == function);
        RankSet::union_of(self.stacks.iter().filter(is_in).map(|s| &s.ranks)).to_string()
    }

    /// `n1:0-1 n2:2-3`
    pub fn layout(&self) -> String {
        Vec::from_iter(
            self.hosts
                .iter()
                .map(|(host, ranks)| format!("{host}:{ranks}")),
        )
        .join(" ")
    }

    /// The kind and the culprits of the first finding.
    pub fn blame(&self) -> (&str, &str) {
        (self.findings.first()).map_or(("", ""), |f| (&f.kind, &f.culprits))
    }

    /// The first finding's line for `rank`.
    pub fn site(&self, rank: u32) -> Option<(&str, u32)> {
        let mut sites = self.findings.first()?.sites.iter();
        let site = sites.find(|site| site.ranks.contains(Rank(rank)))?;
        site.file.as_deref().zip(site.line)
    }

    /// Asserts that there is just one gap about `what`, for `of`, and that it holds `words`.
    #[track_caller]
    pub fn assert_one_gap(&self, what: &str, of: &str, words: &str) {
        match self.gaps_about(what)[..] {
            [gap] if gap.ranks == ranks(of) && gap.why.contains(words) => {}
            _ => panic!(
                "expected one {what} gap for {of} with {words:?}: {:#?}",
                self.gaps
            ),
        }
    }

    #[track_caller]
    pub fn assert_whole_stacks(&self) {
        let gaps = [self.gaps_about("stacks"), self.gaps_about("symbols")].concat();
        assert!(gaps.is_empty(), "{gaps:#?}");
    }

    pub fn gaps_about(&self, what: &str) -> Vec<&Gap> {
        self.gaps.iter().filter(|gap| gap.what == what).collect()
    }
}

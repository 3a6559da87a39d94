//! The findings, each with who stands where.

use whyhang_model::{RankSet, SourceLine};

use super::sets::Ranks;
use super::words::{function, name, sentence};
use super::{List, PageBuilder};
use crate::render::page::Page;
use crate::render::variables::{self, VariableRow};
use crate::render::{checks, hosts, text, waves};
use whyhang_analysis::stacks::label::PositionLabel;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::wording::english;
use whyhang_diagnosis::findings::{self, CallEnd, FindingKind, Mention};

/// For each of the culprits, their other threads, and those who wait.
const MAX_ROWS: usize = 4;

pub struct FindingSection {
    pub kind: String,
    /// The headline has that of the first.
    pub summary: Option<String>,
    pub consequence: Option<String>,
    pub origins: Vec<Evidence>,
    pub variables: Vec<VariableRow>,
    pub caption: Option<&'static str>,
    pub rows: Vec<FindingRow>,
    pub evidence: Vec<Evidence>,
    /// The header has that of the first.
    pub next_step: Option<String>,
    pub repeat: Option<String>,
    /// The culprits' pids, hosts or core files.
    pub address: String,
}

#[derive(Default)]
pub struct FindingRow {
    pub ranks: Ranks,
    pub is_culprit: bool,
    pub activity: String,
    /// The call's part in a fault that a check has found.
    pub role: &'static str,
    pub function: String,
    pub place: String,
    pub path: String,
    pub excerpt: Option<Excerpt>,
    pub callers: Option<String>,
}

/// A list of what a check has seen, and does not count.
pub struct AsideSection {
    pub title: &'static str,
    pub remark: &'static str,
    pub is_minor: bool,
    pub items: List<(String, Vec<FindingRow>)>,
}

pub struct Evidence {
    pub words: String,
    pub excerpt: Option<Excerpt>,
}

pub struct Excerpt {
    pub line: u32,
    pub text: String,
}

impl PageBuilder<'_, '_> {
    pub(super) fn findings(&mut self) -> List<FindingSection> {
        let has_headline = text::has_finding_as_headline(self.report);
        let all = self.report.diagnosis().findings.iter().enumerate();
        self.list(all, "more finding", |builder, (index, finding)| {
            builder.finding(finding, index == 0 && has_headline)
        })
    }

    pub(super) fn asides(&mut self) -> Vec<AsideSection> {
        let all = self
            .report
            .diagnosis()
            .check
            .iter()
            .flat_map(checks::asides);
        Vec::from_iter(all.map(|aside| AsideSection {
            title: aside.title,
            remark: aside.remark,
            is_minor: aside.is_minor,
            items: self.list(aside.items.iter(), "more item", |builder, item| {
                (sentence(&item.words), builder.call_rows(item.calls, false))
            }),
        }))
    }

    fn call_rows(&mut self, calls: &[CallEnd], is_fault: bool) -> Vec<FindingRow> {
        let calls = calls.iter().take(self.room).enumerate();
        Vec::from_iter(calls.map(|(index, end)| {
            let [_, call, own_function, place] = checks::cells(end);
            let excerpt = checks::excerpt(self.report.snapshot, end);
            FindingRow {
                ranks: self.sets.add(&end.ranks),
                is_culprit: is_fault && index == 0 && end.ranks.is_subset(self.culprits),
                activity: name(&call),
                role: end.role,
                function: function(&own_function),
                place: name(&place),
                path: path(end.position.site().and_then(|site| site.source)),
                excerpt: excerpt.map(|(line, text)| Excerpt {
                    line,
                    text: name(text),
                }),
                callers: checks::callers(end).map(|it| sentence(&it)),
            }
        }))
    }

    fn finding(&mut self, finding: &findings::Finding, is_headline: bool) -> FindingSection {
        let mut rows = self.call_rows(&finding.calls, true);
        for (index, positions) in finding.culprit_sites.iter().enumerate() {
            let label = if index == 0 { "" } else { "another thread: " };
            rows.extend(self.rows(positions, label, finding.culprits.is_subset(self.culprits)));
        }
        rows.extend(self.rows(&finding.waiting_sites, "", false));

        let seen = finding.evidence.iter().map(|words| Evidence {
            words: sentence(words),
            excerpt: None,
        });
        let mention = |mention: &Mention| {
            let (ranks, line) = (english::ranks(&mention.ranks), mention.line);
            let words = format!(
                "{ranks} {} at {}:{}",
                mention.verb,
                line.file_name(),
                line.line
            );
            let text = self.excerpt(Some(line));
            Evidence {
                words: sentence(&english::sentence(&words)),
                excerpt: text.map(|text| Excerpt {
                    line: line.line,
                    text,
                }),
            }
        };
        let variables = variables::rows(&finding.values).into_iter();
        let variables = variables.map(|row| VariableRow {
            name: name(&row.name),
            cells: row.cells.iter().map(|cell| sentence(cell)).collect(),
        });
        let mut address = Page::default();
        hosts::of_culprits(&mut address, self.report.snapshot, finding);
        waves::name_cores(&mut address, self.report, &finding.culprits);
        FindingSection {
            kind: title(finding.kind),
            summary: (!is_headline).then(|| sentence(&english::sentence(&finding.summary))),
            consequence: finding.consequence.as_deref().map(sentence),
            origins: finding.origins.iter().map(mention).collect(),
            variables: variables.collect(),
            caption: variables::has_known_value(&finding.values).then_some(variables::CAPTION),
            rows,
            evidence: seen.chain(finding.mentions.iter().map(mention)).collect(),
            next_step: (!is_headline).then(|| sentence(&finding.next_step)),
            repeat: finding.repeat.as_deref().map(sentence),
            address: sentence(&Vec::from_iter(address.0.split_whitespace()).join(" ")),
        }
    }

    fn rows(&mut self, positions: &Positions, label: &str, is_culprit: bool) -> Vec<FindingRow> {
        let mut groups = PositionLabel::groups(positions);
        // One more row is shorter than saying that there is one more.
        let shown = if groups.len() > MAX_ROWS {
            MAX_ROWS - 1
        } else {
            groups.len()
        };
        let rest = groups.split_off(shown);
        let mut rows = Vec::new();
        for (position, ranks) in groups {
            let source = position.source.as_ref();
            let excerpt = self.excerpt(source).zip(source);
            rows.push(FindingRow {
                ranks: self.sets.add(&ranks),
                is_culprit,
                activity: name(&format!("{label}{}", position.activity)),
                function: function(&position.function.unwrap_or_default()),
                place: name(&position.place.unwrap_or_default()),
                excerpt: excerpt.map(|(text, source)| Excerpt {
                    line: source.line,
                    text,
                }),
                path: path(source),
                ..FindingRow::default()
            });
        }
        if !rest.is_empty() {
            let ranks = RankSet::union_of(rest.iter().map(|(_, ranks)| ranks));
            rows.push(FindingRow {
                ranks: self.sets.add(&ranks),
                is_culprit,
                activity: format!(
                    "{label}at {}",
                    english::count(rest.len() as u64, "other place")
                ),
                ..FindingRow::default()
            });
        }
        rows
    }
}

fn path(source: Option<&SourceLine>) -> String {
    source.map(|source| name(&source.path)).unwrap_or_default()
}

/// `outside MPI`
fn title(kind: FindingKind) -> String {
    let name = kind.name();
    let words = name.split('-').map(|word| match word {
        "mpi" | "gpu" | "io" => word.to_uppercase(),
        _ => word.to_owned(),
    });
    Vec::from_iter(words).join(" ")
}

//! The merged stacks for Graphviz. STAT's viewer reads the attributes, and `dot` draws the labels.

use std::collections::BTreeMap;

use whyhang_model::{RankSet, printable};

use super::page::{fill, short_name};
use super::{merged, text, waves};
use crate::report::Report;
use whyhang_analysis::stacks::StackGroup;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::wording::english;

/// STAT's word for an attribute without a value.
const ABSENT: &str = "(null)";
/// Graphviz 2 refuses a string that goes on for 16 KiB without a line break.
const MAX_PIECE: usize = 2000;
const MAX_LABEL: usize = 160;
/// Light enough for black text. Equal sets of ranks share one.
const FILLS: [&str; 6] = [
    "#dbe9f6", "#d9f0e3", "#fdf0c8", "#e8def3", "#d5f1f3", "#ece5d8",
];
const CULPRIT_FILL: &str = "#fbd5d0";

struct Dot {
    text: String,
    nodes: usize,
    culprits: RankSet,
    fills: BTreeMap<String, &'static str>,
}

pub fn render(report: &Report) -> String {
    let mut title = fill(text::headline(report).0.split(' '), " ", 80);
    if let gaps @ 1.. = report.gaps().count() {
        title.push(format!(
            "The text report lists {}.",
            english::count(gaps as u64, "gap")
        ));
    }
    let mut dot = Dot {
        text: format!(
            "digraph G {{\n\tgraph [type=\"stat_4_2\", labelloc=\"t\", fontname=\"Helvetica\", label={}];\n\
             \tnode [shape=\"box\", style=\"filled\", fontname=\"Helvetica\"];\n\
             \tedge [fontname=\"Helvetica\"];\n",
            label(&title)
        ),
        nodes: 0,
        culprits: report.blamed(),
        fills: BTreeMap::new(),
    };
    let root = dot.heading("/");
    let stacks = report.stacks();
    let (main, others) = stacks.split_at(stacks.partition_point(|group| group.is_main));
    dot.tree(root, main);
    for (name, groups) in [
        ("[other threads]", others),
        ("[GPU]", &waves::as_stacks(report)),
    ] {
        let ranks = RankSet::union_of(groups.iter().map(|group| &group.ranks));
        if let Some(node) = dot.part(root, name, &ranks) {
            dot.tree(node, groups);
        }
    }
    dot.part(root, "[not read]", &report.unread());
    dot.text + "}\n"
}

impl Dot {
    fn tree(&mut self, root: usize, groups: &[StackGroup]) {
        let mut ends = vec![root];
        for (branch, ranks) in &merged::branches(&Vec::from_iter(groups)) {
            ends.truncate(branch.more_siblings.len() + 1);
            let (mut end, edge) = (ends[ends.len() - 1], edge(ranks));
            let style = self.style(ranks);
            for frame in branch.frames {
                let node = self.frame(frame, &style);
                self.text += &format!("\t{end} -> {node} [{edge}];\n");
                end = node;
            }
            ends.push(end);
        }
    }

    fn style(&mut self, ranks: &RankSet) -> String {
        if ranks.is_subset(&self.culprits) {
            return format!("fillcolor=\"{CULPRIT_FILL}\", color=\"#b3261e\", penwidth=\"3\"");
        }
        let next = FILLS[self.fills.len() % FILLS.len()];
        let fill = self.fills.entry(ranks.to_string()).or_insert(next);
        format!("fillcolor=\"{fill}\"")
    }

    fn frame(&mut self, frame: &ShownFrame, style: &str) -> usize {
        let name = frame.name().unwrap_or("??");
        let lines = Vec::from_iter([short_name(name)].into_iter().chain(describe::place(frame)));
        let values = [
            frame.source.map(|source| source.path.clone()),
            frame.source.map(|source| source.line.to_string()),
            // With a module and no line, STAT shows the module and the offset for the name.
            (frame.module.map(str::to_owned))
                .filter(|_| frame.source.is_some() || frame.offset.is_some()),
            frame.offset.map(|offset| format!("+{offset:#x}")),
        ];
        self.node(name, &lines, values, style)
    }

    fn heading(&mut self, name: &str) -> usize {
        self.node(
            name,
            &[name.to_owned()],
            Default::default(),
            "fillcolor=\"#eeeeee\"",
        )
    }

    fn part(&mut self, root: usize, name: &str, ranks: &RankSet) -> Option<usize> {
        let node = (!ranks.is_empty()).then(|| self.heading(name))?;
        self.text += &format!("\t{root} -> {node} [{}];\n", edge(ranks));
        Some(node)
    }

    fn node(
        &mut self,
        name: &str,
        lines: &[String],
        values: [Option<String>; 4],
        style: &str,
    ) -> usize {
        let [source, line, module, offset] = values.map(|v| value(v.as_deref().unwrap_or(ABSENT)));
        self.text += &format!(
            "\t{} [label={}, function={}, source={source}, line={line}, module={module}, offset={offset}, {style}];\n",
            self.nodes,
            label(lines),
            value(name),
        );
        self.nodes += 1;
        self.nodes - 1
    }
}

fn edge(ranks: &RankSet) -> String {
    let (count, first) = (ranks.len(), ranks.first().map_or(0, |rank| rank.0));
    format!(
        "label=\"{count}:[{}]\", bv={}, count=\"{count}\", rep=\"{first}\"",
        english::short_set(ranks),
        value(&format!("[{ranks}]"))
    )
}

/// In a label, Graphviz also reads `&lt;` and the like.
fn label(lines: &[String]) -> String {
    let lines = lines.iter().map(|line| {
        let mut short: String = line.chars().take(MAX_LABEL).collect();
        short.extend((short.len() < line.len()).then_some('…'));
        escape(&short.replace('&', "&amp;"))
    });
    format!("\"{}\"", Vec::from_iter(lines).join("\\n"))
}

fn value(text: &str) -> String {
    format!("\"{}\"", escape(text))
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (character, count) in printable(text).chars().zip(1..) {
        escaped.extend(matches!(character, '"' | '\\').then_some('\\'));
        escaped.push(character);
        if count % MAX_PIECE == 0 {
            escaped.push_str("\\\n");
        }
    }
    escaped
}

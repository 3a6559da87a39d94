//! Each group's recent collective calls, side by side.

use serde::Serialize;
use whyhang_analysis::histories::naming::CallNames;
use whyhang_analysis::histories::table::{self, Cell};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::wording::english;
use whyhang_model::{HistoryCall, Rank, RankSet};

use super::page::{CULPRIT, FAINT, PLAIN, Page, STRONG, WIDTH, pad, short_name, width};
use crate::report::Report;

const TEXT_COLUMNS: usize = 3;
const MAX_COLUMNS: usize = 8;

/// The calls on one communicator, window or file.
#[derive(Serialize)]
pub struct JsonHistories {
    pub object: String,
    pub is_pickling: bool,
    pub first_difference: Option<u64>,
    pub groups: Vec<JsonGroup>,
    /// The ranks whose calls are not shown.
    pub other_ranks: RankSet,
    pub blocks: Vec<JsonBlock>,
}

#[derive(Serialize)]
pub struct JsonGroup {
    pub ranks: RankSet,
    pub calls: u64,
}

/// The calls `first` to `last`, which go round `rows` so many times.
#[derive(Serialize)]
pub struct JsonBlock {
    pub first: u64,
    pub last: u64,
    pub rounds: u64,
    /// Each has a cell for each group.
    pub rows: Vec<Vec<JsonCell>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case", tag = "state")]
pub enum JsonCell {
    Made(JsonCall),
    Forgotten,
    NotMade,
}

#[derive(Serialize)]
pub struct JsonCall {
    call: String,
    root: Option<Rank>,
    operation: Option<String>,
    library_call: Option<String>,
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    #[serde(skip)]
    place: Option<String>,
}

/// A line of the table, for the text and the HTML page.
pub struct Row {
    /// `15`, `1-14`, or nothing in the later rows of a loop.
    pub numbers: String,
    /// `x 1,000`, in the first row of a loop.
    pub rounds: String,
    pub is_in_loop: bool,
    pub is_difference: bool,
    /// What was called, and where. There are none if the row stands for calls that are not shown.
    pub cells: Vec<[String; 2]>,
}

pub fn json(report: &Report) -> Vec<JsonHistories> {
    tables(report, MAX_COLUMNS)
}

fn tables(report: &Report, columns: usize) -> Vec<JsonHistories> {
    let tables = table::tables(report.snapshot, &report.diagnosis().differences, columns);
    Vec::from_iter(tables.into_iter().map(|table| {
        let histories = table.columns.iter().map(|(history, _)| *history);
        let names = CallNames::new(&report.snapshot.symbols, histories);
        let cell = |cell| match cell {
            Cell::Call(call) => JsonCell::Made(JsonCall::new(&names, call)),
            Cell::Forgotten => JsonCell::Forgotten,
            Cell::NotMade => JsonCell::NotMade,
        };
        let blocks = table.blocks.iter().map(|block| JsonBlock {
            first: block.first,
            last: block.last(),
            rounds: block.rounds,
            rows: (block.first..block.first + block.rows)
                .map(|number| table.row(number).map(cell).collect())
                .collect(),
        });
        let groups = table.columns.iter().map(|&(history, ranks)| JsonGroup {
            ranks: ranks.clone(),
            calls: history.length,
        });
        JsonHistories {
            object: report.messages().name(table.object).to_owned(),
            is_pickling: table.is_pickling,
            first_difference: table.difference,
            groups: groups.collect(),
            blocks: blocks.collect(),
            other_ranks: table.left_out.clone(),
        }
    }))
}

impl JsonCall {
    fn new(names: &CallNames, call: &HistoryCall) -> Self {
        let named = names.name(call, None);
        let source = named.site.as_ref().and_then(|site| site.source);
        Self {
            call: named.call,
            root: call.root,
            operation: call.operation.clone(),
            library_call: named.library.map(str::to_owned),
            function: named
                .site
                .as_ref()
                .and_then(|site| Some(site.function?.to_owned())),
            file: source.map(|source| source.path.clone()),
            line: source.map(|source| source.line),
            place: named.site.as_ref().and_then(describe::place),
        }
    }

    fn words(&self) -> [String; 2] {
        let root = self.root.map(|root| format!("root {root}"));
        let what = [
            Some(&*self.call),
            root.as_deref(),
            self.operation.as_deref(),
        ];
        let functions =
            [&self.library_call, &self.function].map(|it| it.as_deref().map(short_name));
        let place = functions.into_iter().chain([self.place.clone()]);
        [
            Vec::from_iter(what.into_iter().flatten()).join(" "),
            Vec::from_iter(place.flatten()).join(" "),
        ]
    }
}

impl JsonHistories {
    /// `on MPI_COMM_WORLD`
    pub fn title(&self) -> String {
        whyhang_analysis::histories::naming::on_object(&self.object, self.is_pickling)
    }

    pub fn note(&self) -> Option<String> {
        let ranks = Some(&self.other_ranks).filter(|ranks| !ranks.is_empty())?;
        Some(format!(
            "The calls of {} are not shown.",
            english::ranks(ranks)
        ))
    }

    pub fn rows(&self) -> Vec<Row> {
        let numbers = |first, last| match first == last {
            true => english::number(first),
            false => format!("{}-{}", english::number(first), english::number(last)),
        };
        let (mut rows, mut next) = (Vec::new(), 1);
        for block in &self.blocks {
            rows.extend((next < block.first).then(|| Row {
                numbers: numbers(next, block.first - 1),
                rounds: String::new(),
                is_in_loop: false,
                is_difference: false,
                cells: Vec::new(),
            }));
            next = block.last + 1;
            let is_in_loop = block.rounds > 1;
            let mut numbers = numbers(block.first, block.last);
            let rounds = is_in_loop.then(|| format!("x {}", english::number(block.rounds)));
            let mut rounds = rounds.unwrap_or_default();
            rows.extend(block.rows.iter().map(|cells| Row {
                numbers: std::mem::take(&mut numbers),
                rounds: std::mem::take(&mut rounds),
                is_in_loop,
                is_difference: self.first_difference == Some(block.first),
                cells: Vec::from_iter(cells.iter().map(|cell| match cell {
                    JsonCell::Made(call) => call.words(),
                    JsonCell::Forgotten => ["(forgotten)".to_owned(), String::new()],
                    JsonCell::NotMade => ["-".to_owned(), String::new()],
                })),
            }));
        }
        rows
    }
}

pub fn write(page: &mut Page, report: &Report) {
    if report.detail != Detail::Full {
        return;
    }
    for table in tables(report, TEXT_COLUMNS) {
        page.blank();
        page.paragraph(STRONG, "", &format!("Collective calls {}", table.title()));
        write_table(page, &table);
        if let Some(note) = table.note() {
            page.paragraph(FAINT, "  ", &note);
        }
    }
}

fn write_table(page: &mut Page, table: &JsonHistories) {
    let rows = table.rows();
    let label = |row: &Row| format!("{} {}", row.numbers, row.rounds);
    let labels = rows
        .iter()
        .map(|row| width(&label(row)))
        .max()
        .unwrap_or(0)
        .max(5);
    // Two characters go before the labels, and three between them and the cells.
    let room = WIDTH.saturating_sub(labels + 5) / table.groups.len().max(1);
    let cells = rows.iter().flat_map(|row| &row.cells);
    let widest = cells
        .map(|[what, place]| width(what) + width(place) + 4)
        .max();
    let takes_one_line = widest.is_none_or(|widest| widest <= room);
    let headings = Vec::from_iter(table.groups.iter().map(|it| english::ranks(&it.ranks)));
    let widest = headings.iter().map(|it| width(it) + 2).chain(widest).max();
    let room = room.min(widest.unwrap_or(0));
    let mut line = |style, mark: &str, label: &str, bar: &str, cells: Vec<String>| {
        let cells = String::from_iter(cells.iter().map(|cell| fit(cell, room)));
        let text = format!("{mark} {} {bar} {cells}", pad(label, labels));
        page.line(style, text.trim_end());
    };
    line(FAINT, " ", "call", " ", headings);
    for row in &rows {
        let (style, mark) = match row.is_difference {
            true => (CULPRIT, ">"),
            false => (PLAIN, " "),
        };
        let bar = if row.is_in_loop { "|" } else { " " };
        let column = |text: fn(&[String; 2]) -> String| Vec::from_iter(row.cells.iter().map(text));
        if row.cells.is_empty() {
            line(FAINT, mark, &label(row), bar, vec!["…".to_owned()]);
        } else if takes_one_line {
            line(
                style,
                mark,
                &label(row),
                bar,
                column(|cell| cell.join("  ")),
            );
        } else {
            line(
                style,
                mark,
                &label(row),
                bar,
                column(|cell| cell[0].clone()),
            );
            line(style, " ", "", bar, column(|cell| format!("  {}", cell[1])));
        }
    }
    if table.first_difference.is_some() {
        page.line(FAINT, "  > marks the first call that is seen to differ.");
    }
}

/// Exactly `room` wide, with a gap at its end. The end of a name, which has its line, is kept.
fn fit(text: &str, room: usize) -> String {
    let (text, shown) = (whyhang_model::printable(text), room.saturating_sub(2));
    let length = text.chars().count();
    if length <= shown {
        return pad(&text, room);
    }
    let (head, tail) = (shown / 3, (shown - shown / 3).saturating_sub(1));
    let kept = (text.chars().take(head).chain(['…'])).chain(text.chars().skip(length - tail));
    pad(&String::from_iter(kept), room)
}

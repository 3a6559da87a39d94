//! What a debugger shows of GPUs, in ROCgdb's forms.

use whyhang_model::debug::{Fact, Facts};
use whyhang_model::{GpuTable, RankSet};

use super::answers::location;
use super::page::{PLAIN, Page, STRONG};
use super::waves::align;
use whyhang_analysis::wording::english::short_set;
use whyhang_analysis::wording::refusals;

pub fn write(page: &mut Page, facts: &Facts) {
    let mut groups = Vec::from_iter(&facts.0);
    groups.sort_by_key(|(fact, ranks)| match fact {
        Fact::Wave { number, .. } => (0, *number, ranks.first()),
        _ => (1, 0, ranks.first()),
    });
    tables(page, &groups);
    for (fact, ranks) in groups {
        let mut line = |text: &str| page.line(PLAIN, &format!("[{}] {text}", short_set(ranks)));
        match fact {
            Fact::Wave {
                number,
                id,
                is_current,
                location: own,
            } => {
                let mark = if *is_current { '*' } else { ' ' };
                line(&format!("{mark} Thread {number} {id} {}", location(own)));
            }
            Fact::Note(note) => refusals::note(note).lines().for_each(line),
            _ => {}
        }
    }
}

/// As one table in the order of its ids, with each row once for all ranks that have it.
fn tables(page: &mut Page, groups: &[(&Fact, &RankSet)]) {
    let (mut rows, mut any) = (
        std::collections::BTreeMap::<_, RankSet>::new(),
        None::<&GpuTable>,
    );
    for (fact, ranks) in groups {
        let Fact::Table { table, current } = fact else {
            continue;
        };
        any = Some(table);
        for row in &table.rows {
            let id = row.first().and_then(|id| id.parse::<u64>().ok());
            *rows
                .entry((id, row, id.is_some() && id == *current))
                .or_default() |= ranks;
        }
    }
    let Some(table) = any else {
        return;
    };
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|((id, ..), ranks)| (*id, ranks.first()));
    let line = |ranks: String, mark: &str, cells: &[String]| {
        let mut cells = cells.to_vec();
        cells
            .iter_mut()
            .take(1)
            .for_each(|id| id.insert_str(0, mark));
        [vec![ranks], cells].concat()
    };
    let body = rows.iter().map(|((_, row, is_current), ranks)| {
        line(
            format!("[{}]", short_set(ranks)),
            if *is_current { "* " } else { "  " },
            row,
        )
    });
    let head = line("Ranks".to_owned(), "  ", &table.columns);
    for (index, text) in align(&head, &Vec::from_iter(body)).iter().enumerate() {
        page.line(if index == 0 { STRONG } else { PLAIN }, text);
    }
}

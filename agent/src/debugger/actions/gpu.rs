//! ROCgdb's questions about GPUs.

use whyhang_debugger::stepping::wave::out_of_reach;
use whyhang_model::GpuTable;
use whyhang_model::debug::gpu::{Listing, Question, matches};
use whyhang_model::debug::{Fact, Note, Refusal};
use whyhang_target::arch::debugging;

use super::values;
use crate::debugger::rank::TracedRank;

pub fn answer(rank: &mut TracedRank, question: &Question) -> Result<Vec<Fact>, Refusal> {
    let note = match question {
        Question::CanLock => return rank.waves.check_lockable().map(|()| vec![Fact::Done]),
        Question::Convenience => return Ok(values::listed(values::convenience_variables(rank))),
        Question::Architecture => Note::Architecture(match rank.waves.selected() {
            Some(wave) => {
                let name = rank.waves.require_gpu()?.architecture(wave);
                format!("amdgcn:{}", name.map_err(out_of_reach)?)
            }
            None => debugging::GDB_NAME.to_owned(),
        }),
        Question::List(listing, ids) => {
            let mut table = table(rank, *listing)?;
            if let Some((_, wanted)) = ids {
                (table.rows).retain(|row| row[0].parse().is_ok_and(|id| wanted.contains(&id)));
            }
            let current = rank.waves.selected_id().and_then(|id| match listing {
                Listing::Agents => Some(id.agent),
                Listing::Queues => Some(id.queue),
                Listing::Dispatches => id.dispatch,
            });
            if !table.rows.is_empty() {
                return Ok(vec![Fact::Table { table, current }]);
            }
            Note::NoneActive(*listing, ids.as_ref().map(|(typed, _)| typed.clone()))
        }
        Question::FindQueue(pattern) => {
            let rows = table(rank, Listing::Queues)?.rows;
            let found = matches(pattern, rows.iter().map(|row| row[1].as_str()))?;
            let queue = |&at: &usize| (rows[at][0].clone(), rows[at][1].clone());
            match found.is_empty() {
                true => Note::NoQueueMatches {
                    pattern: pattern.clone(),
                },
                false => Note::QueuesFound(found.iter().map(queue).collect()),
            }
        }
    };
    Ok(vec![Fact::Note(note)])
}

fn table(rank: &mut TracedRank, listing: Listing) -> Result<GpuTable, Refusal> {
    if rank.run.is_running() {
        rank.refresh_libraries();
    }
    let tables = match rank.waves.has_runtime() {
        true => rank.waves.require_gpu()?.tables().map_err(out_of_reach)?,
        false => Vec::new(),
    };
    let mut tables = tables.into_iter();
    Ok((tables.find(|it| it.title.eq_ignore_ascii_case(listing.noun()))).unwrap_or_default())
}

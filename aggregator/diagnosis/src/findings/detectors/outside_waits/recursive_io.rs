//! A Fortran function that does I/O on a unit, and is called within an I/O statement on that unit.
//! gfortran's runtime holds the unit's lock for the whole statement, so the thread waits for itself.

use whyhang_model::{RankSet, Snapshot, Symbols, Thread, ThreadWait, Wait};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::{FrameOwner, ShownFrame};
use whyhang_analysis::stacks::position::{Position, Positions};
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_ORIGINS: usize = 3;

/// Rewrites a finding whose culprits all hang in this way.
pub fn explain<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>) -> bool {
    let symbols = &context.snapshot.symbols;
    if !(finding.kind == FindingKind::MutexCycle || super::rests_on_stacks(finding)) {
        return false;
    }
    let culprits = &finding.culprits & &relocking(context.snapshot);
    let mut stuck = Positions::default();
    for (thread, position, ranks) in &context.job.all {
        if !culprits.is_disjoint(ranks) && locks_in_runtime(symbols, thread) {
            stuck.add(position.clone(), &(&culprits & *ranks));
        }
    }
    if stuck.0.is_empty() || RankSet::union_of(stuck.0.values()) != finding.culprits {
        return false;
    }
    let origins = stuck.0.iter().filter_map(|(position, ranks)| {
        let frame = outer_statement(symbols, position)?;
        Some(Mention {
            ranks: ranks.clone(),
            line: frame.source?,
            function: frame.function,
            verb: "began the outer I/O statement",
        })
    });
    let origins = Vec::from_iter(origins.take(MAX_ORIGINS));
    let outer = match &origins[..] {
        [only] => format!("the one at {}:{}", only.line.file_name(), only.line.line),
        _ => "another".to_owned(),
    };
    let (who, inner) = (english::ranks(&culprits), describe::common_site(&stuck));
    finding.summary = format!(
        "{who} {} in recursive Fortran I/O: the statement{inner} waits for the lock on its unit, which {outer} holds",
        agree(&culprits, "hangs", "hang"),
    );
    finding.next_step = format!(
        "Have {who} call the function before the outer statement and keep its result in a variable, or remove the statement{inner}."
    );
    finding.evidence.clear();
    finding.origins.extend(origins);
    true
}

/// The ranks in which a thread waits for a mutex that it holds itself.
fn relocking(snapshot: &Snapshot) -> RankSet {
    let relocks = |it: &ThreadWait| matches!(it.wait, Wait::Mutex { owner, .. } if owner == it.tid);
    let states = snapshot.states.iter();
    let states = states.filter(|(state, _)| state.threads.iter().any(relocks));
    RankSet::union_of(states.map(|(_, ranks)| ranks))
}

/// Whether the thread is in `pthread_mutex_lock`, called by gfortran's runtime.
fn locks_in_runtime(symbols: &Symbols, thread: &Thread) -> bool {
    /// Between the runtime's entry and the lock.
    const MAX_DEPTH: usize = 6;
    let name = |address| symbols.location(address).outer.function.as_deref();
    let addresses = thread.frames.iter().rev().map(|frame| frame.address);
    let callers =
        addresses.skip_while(|&it| !name(it).is_some_and(|it| it.ends_with("mutex_lock")));
    callers.take(MAX_DEPTH).any(|address| {
        let module = symbols.modules.get(&address.module);
        module.is_some_and(|module| module.name().starts_with("libgfortran"))
            || name(address).is_some_and(|name| name.starts_with("_gfortran"))
    })
}

/// The runtime leaves no frame for a statement whose list is being evaluated. So it is the nearest
/// caller whose line reads like one, or else the only caller.
fn outer_statement<'p, 'a>(
    symbols: &Symbols,
    position: &'p Position<'a>,
) -> Option<&'p ShownFrame<'a>> {
    let lines = position.path.iter().rev();
    let lines = lines.filter(|frame| frame.owner == FrameOwner::User && frame.source.is_some());
    let callers = Vec::from_iter(lines.skip(1).filter(|frame| frame.function != Some("main")));
    let is_statement = |frame: &&&ShownFrame| {
        let text = frame.source.and_then(|line| symbols.excerpts.get(line));
        let code = text
            .and_then(|text| text.split('!').next())
            .unwrap_or_default();
        let mut words = code.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        words.any(|word| {
            ["print", "write", "read"]
                .iter()
                .any(|it| word.eq_ignore_ascii_case(it))
        })
    };
    let only = callers.first().filter(|_| callers.len() == 1);
    callers.iter().find(is_statement).or(only).copied()
}

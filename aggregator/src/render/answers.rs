//! What the ranks have told a debugger, with those that say the same in one line.

use std::collections::BTreeMap;

use whyhang_model::debug::{
    Action, Amendment, Breakpoint, Cause, Ending, Fact, Facts, LogPart, Site, ThreadLocation,
    Trigger,
};
use whyhang_model::{RankSet, Value};

use super::page::{self, FAINT, PLAIN, Page, STRONG};
use super::stop_answers;
pub use super::stop_answers::logged;
use crate::values;
use whyhang_analysis::wording::english;
pub use whyhang_analysis::wording::english::short_set;
use whyhang_analysis::wording::refusals;

/// More lines than this are not read. A smaller focus shows the rest.
const MAX_GROUPS: usize = 64;
const MAX_SITES: usize = 8;

/// The ranks that have stopped or ended.
pub fn news(facts: &Facts) -> String {
    let mut page = Page::default();
    let events = |fact: &Fact| matches!(fact, Fact::Stopped(_) | Fact::Ended(_));
    each(&mut page, facts, events, |page, fact, ranks| match fact {
        Fact::Stopped(stop) => {
            let thread = stop
                .thread
                .map_or(String::new(), |number| format!(", thread {number},"));
            let (cause, place) = (cause(&stop.cause), location(&stop.location));
            let place = stop_answers::place_of(&stop.cause).unwrap_or(place);
            page.line(
                STRONG,
                &format!("{cause}{}{thread} {place}", english::ranks(ranks)),
            );
            excerpt(page, &stop.location.site);
            if let Some(remark) = remark(&stop.cause) {
                page.paragraph(PLAIN, "  ", &remark);
            }
            named_values(page, facts, Some(ranks));
        }
        Fact::Ended(how) => page.line(STRONG, &ending(how, ranks)),
        _ => {}
    });
    page.0
}

pub fn answer(action: &Action, facts: &Facts) -> String {
    let mut page = Page::default();
    match action {
        Action::Set(_) => new_breakpoint(&mut page, facts),
        Action::Breakpoints => breakpoints(&mut page, facts),
        _ => named_values(&mut page, facts, None),
    }
    let is_listed = |fact: &Fact| {
        !matches!(
            fact,
            Fact::Value { .. }
                | Fact::Breakpoint { .. }
                | Fact::Wave { .. }
                | Fact::Table { .. }
                | Fact::Note(_)
        )
    };
    each(&mut page, facts, is_listed, |page, fact, ranks| {
        let text = match (fact, action) {
            (Fact::Logged { message, .. }, _) => {
                return page.0 += &logged(&[(ranks.clone(), message.clone())]);
            }
            (Fact::Refused(refusal), _) => refusals::refusal(refusal),
            (Fact::Done, Action::Locals) => "No locals.".to_owned(),
            (Fact::Done, Action::Arguments) => "No arguments.".to_owned(),
            (Fact::Amended(number), Action::Clear(_) | Action::Amend(_, Amendment::Delete)) => {
                format!("Deleted breakpoint {number}.")
            }
            (Fact::Amended(number), &Action::Amend(_, Amendment::Ignore(count))) => match count {
                0 => format!("Will stop next time breakpoint {number} is reached."),
                1 => format!("Will ignore next crossing of breakpoint {number}."),
                _ => format!("Will ignore next {count} crossings of breakpoint {number}."),
            },
            (Fact::Frame { number, site }, _) => format!("#{number} {}", place(site)),
            (
                Fact::Thread {
                    number,
                    is_current,
                    name,
                    location: own,
                },
                _,
            ) => {
                let mark = if *is_current { '*' } else { ' ' };
                format!("{mark} Thread {number} \"{name}\" {}", location(own))
            }
            (Fact::Process { host, pid, program }, _) => {
                format!("process {pid} on {host}: {program}")
            }
            (Fact::Source { path, .. }, _) => path.clone(),
            _ => return,
        };
        page.line(PLAIN, &format!("[{}] {text}", short_set(ranks)));
        match fact {
            Fact::Frame { site, .. } => excerpt(page, site),
            Fact::Source { first, lines, .. } => {
                (lines.iter().zip(*first..=u32::MAX))
                    .for_each(|(text, number)| source(page, number, text));
            }
            _ => {}
        }
    });
    super::gpu_answers::write(&mut page, facts);
    page.0
}

/// In the order of their first ranks, and threads by their numbers before that.
fn each(
    page: &mut Page,
    facts: &Facts,
    wanted: impl Fn(&Fact) -> bool,
    write: impl Fn(&mut Page, &Fact, &RankSet),
) {
    let mut groups = Vec::from_iter(facts.0.iter().filter(|(fact, _)| wanted(fact)));
    groups.sort_by_key(|(fact, ranks)| match fact {
        Fact::Thread { number, .. } => (*number, ranks.first()),
        _ => (0, ranks.first()),
    });
    let limit = match groups.first() {
        Some((Fact::Thread { .. } | Fact::Process { .. }, _)) => 16 * MAX_GROUPS,
        _ => MAX_GROUPS,
    };
    for (fact, ranks) in groups.iter().take(limit) {
        write(page, fact, ranks);
    }
    if let Some(more @ 1..) = groups.len().checked_sub(limit) {
        let more = english::count(more as u64, "more group");
        page.line(FAINT, &format!("… {more}; a smaller `focus` shows them"));
    }
}

/// Such as `SIGSEGV: `.
pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Start => "Started: ".to_owned(),
        Cause::Interrupt => "Stopped: ".to_owned(),
        Cause::Breakpoint(number) => format!("Breakpoint {number}: "),
        Cause::BadCondition(number, _) => {
            format!("The condition of breakpoint {number} has failed: ")
        }
        Cause::Watchpoint(number) => format!("Watchpoint {number}: "),
        Cause::Catchpoint(number, caught) => {
            format!("Catchpoint {number} ({}): ", stop_answers::caught(caught))
        }
        Cause::WatchEnded(number) => {
            format!("Watchpoint {number} is deleted, as its frame has returned: ")
        }
        Cause::Step => String::new(),
        Cause::Signal(name) => format!("{name}: "),
        Cause::Abort(code) => format!("MPI_Abort with code {code}: "),
        Cause::Fatal(fatality) => format!("{}: ", stop_answers::fatality(fatality)),
        Cause::Suspended => "Stopped by a signal: ".to_owned(),
        Cause::GpuLost(_) => "The GPU is no longer under the debugger: ".to_owned(),
        Cause::ThreadEnded => "The thread has ended: ".to_owned(),
    }
}

fn remark(cause: &Cause) -> Option<String> {
    Some(match cause {
        Cause::BadCondition(_, refusal) => refusals::refusal(refusal),
        Cause::GpuLost(reason) => refusals::waves_unreachable(reason),
        Cause::Signal(name) if name != "SIGTRAP" => {
            "Unless the program handles this signal, going on ends the job.".to_owned()
        }
        Cause::Abort(_) => "Going on ends the job.".to_owned(),
        Cause::Fatal(fatality) => stop_answers::fatality_remark(fatality),
        Cause::Catchpoint(_, caught) => stop_answers::caught_remark(caught)?,
        Cause::Suspended => {
            "The debugger did not send it. `continue` undoes it; `detach` does not.".to_owned()
        }
        _ => return None,
    })
}

fn ending(how: &Ending, ranks: &RankSet) -> String {
    let (they, were) = (english::ranks(ranks), english::agree(ranks, "was", "were"));
    match how {
        Ending::Exited(0) => format!("{they} exited normally"),
        Ending::Exited(status) => format!("{they} exited with status {status}"),
        Ending::Killed(signal) => format!("{they} {were} ended by {signal}"),
        Ending::Detached => format!(
            "{they} {were} detached, and {} on",
            english::agree(ranks, "runs", "run")
        ),
        Ending::Lost(loss) => format!(
            "{} not under the debugger: {}",
            english::ranks_are(ranks),
            refusals::loss(loss)
        ),
    }
}

/// `at solver.c:141 in residual`
fn place(site: &Site) -> String {
    let line = (site.source.as_ref()).map(|it| format!("at {}:{}", it.file_name(), it.line));
    let function = (site.function.as_ref()).map(|name| format!("in {}", page::short_name(name)));
    let code = (site.code.as_ref()).map(|(module, offset)| format!("{module}+{offset:#x}"));
    let words = Vec::from_iter([line, function].into_iter().flatten()).join(" ");
    match (words.is_empty(), code) {
        (true, None) => "in unknown code".to_owned(),
        (true, Some(code)) => format!("at {code}"),
        (false, None) => words,
        (false, Some(code)) => format!("{words} ({code})"),
    }
}

pub(super) fn location(location: &ThreadLocation) -> String {
    match &location.inside {
        Some(callee) => format!("{}, inside {callee}", place(&location.site)),
        None => place(&location.site),
    }
}

fn excerpt(page: &mut Page, site: &Site) {
    if let Some((line, text)) = site.source.as_ref().zip(site.text.as_ref()) {
        source(page, line.line, text);
    }
}

fn source(page: &mut Page, number: u32, text: &str) {
    page.spans(&[
        (FAINT, &format!("{number:>6} | ")),
        (PLAIN, &text.replace('\t', "    ")),
    ]);
}

fn named_values(page: &mut Page, facts: &Facts, only: Option<&RankSet>) {
    // A name may occur twice in a rank, where an inner block declares it again.
    let mut lists = Vec::<(&String, RankSet, BTreeMap<Value, RankSet>)>::new();
    for (fact, ranks) in &facts.0 {
        let Fact::Value { name, value, .. } = fact else {
            continue;
        };
        let ranks = &only.map_or_else(|| ranks.clone(), |only| only & ranks);
        if ranks.is_empty() {
            continue;
        }
        let known = lists
            .iter()
            .position(|(own, all, _)| *own == name && all.is_disjoint(ranks));
        let index = known.unwrap_or_else(|| {
            lists.push((name, RankSet::default(), BTreeMap::new()));
            lists.len() - 1
        });
        let (_, all, values) = &mut lists[index];
        *all |= ranks;
        *values.entry(value.clone()).or_default() |= ranks;
    }
    for (name, _, values) in lists {
        let lead = if name.is_empty() {
            String::new()
        } else {
            format!("{name} = ")
        };
        let indent = " ".repeat(page::width(&lead));
        for (index, line) in values::describe(&values).iter().enumerate() {
            page.spans(&[
                (STRONG, if index == 0 { &lead } else { &indent }),
                (PLAIN, line),
            ]);
        }
    }
}

type Placed<'a> = BTreeMap<(&'a Breakpoint, &'a [Site]), BTreeMap<u64, RankSet>>;

/// With the ranks that have had so many hits.
fn placed(facts: &Facts) -> Placed<'_> {
    let mut all = Placed::new();
    for (fact, ranks) in &facts.0 {
        if let Fact::Breakpoint {
            definition,
            sites,
            hits,
        } = fact
        {
            all.entry((definition, sites))
                .or_default()
                .insert(*hits, ranks.clone());
        }
    }
    all
}

fn new_breakpoint(page: &mut Page, facts: &Facts) {
    for ((definition, sites), hits) in placed(facts) {
        let (number, ranks) = (
            definition.number,
            english::ranks(&RankSet::union_of(hits.values())),
        );
        let kind = if definition.log.is_some() {
            "Dprintf"
        } else if definition.is_temporary {
            "Temporary breakpoint"
        } else {
            "Breakpoint"
        };
        let text = match (&definition.trigger, sites) {
            (Trigger::Change(text), _) => {
                format!("Hardware watchpoint {number} on {text}, for {ranks}.")
            }
            (Trigger::Read(text), _) => {
                format!("Hardware read watchpoint {number} on {text}, for {ranks}.")
            }
            (Trigger::Access(text), _) => {
                format!("Hardware access (read/write) watchpoint {number} on {text}, for {ranks}.")
            }
            (Trigger::Catch(catch), _) => {
                let catch = stop_answers::catch(catch);
                format!("Catchpoint {number} ({catch}), for {ranks}.")
            }
            (Trigger::Reach(spec), []) => format!(
                "`{spec}` is not found in the code that is loaded. {kind} {number} is pending, \
                 for {ranks}, until a library or a GPU's code has it."
            ),
            (_, [site]) => format!("{kind} {number} {}, for {ranks}.", without_code(site)),
            (_, [site, ..]) => {
                format!(
                    "{kind} {number} {} ({} locations), for {ranks}.",
                    without_code(site),
                    sites.len()
                )
            }
        };
        page.line(PLAIN, &text);
    }
}

fn without_code(site: &Site) -> String {
    let code = site.code.clone().filter(|_| site.source.is_none());
    place(&Site {
        code,
        ..site.clone()
    })
}

fn breakpoints(page: &mut Page, facts: &Facts) {
    let all = placed(facts);
    if all.is_empty() {
        return page.line(PLAIN, "No breakpoints or watchpoints.");
    }
    page.line(STRONG, "Num  Type           Disp Enb Ranks        What");
    for ((definition, sites), hits) in all {
        let plain = definition.log.as_ref().map_or("breakpoint", |_| "dprintf");
        let (kind, what) = match (&definition.trigger, sites) {
            (Trigger::Change(text), _) => ("hw watchpoint", text.clone()),
            (Trigger::Read(text), _) => ("rd watchpoint", text.clone()),
            (Trigger::Access(text), _) => ("acc watchpoint", text.clone()),
            (Trigger::Catch(catch), _) => ("catchpoint", stop_answers::catch(catch)),
            (Trigger::Reach(spec), []) => (plain, format!("<PENDING> {spec}")),
            (_, [site]) => (plain, without_code(site)),
            (Trigger::Reach(spec), _) => (plain, format!("{spec}, at {} locations", sites.len())),
        };
        let disposition = if definition.is_temporary {
            "del"
        } else {
            "keep"
        };
        let (number, enabled) = (
            definition.number,
            if definition.is_enabled { 'y' } else { 'n' },
        );
        let ranks = short_set(&RankSet::union_of(hits.values()));
        page.line(
            PLAIN,
            &format!("{number:<4} {kind:<14} {disposition:<4} {enabled:<3} {ranks:<12} {what}"),
        );
        let mut detail = |text: &str| page.line(PLAIN, &format!("       {text}"));
        for site in sites
            .iter()
            .take(if sites.len() > 1 { MAX_SITES } else { 0 })
        {
            detail(&place(site));
        }
        if let Some(condition) = &definition.condition {
            detail(&format!("stop only if {condition}"));
        }
        if let count @ 1.. = definition.ignore_count {
            let hits = english::count(count.into(), "hit");
            detail(&format!("ignore next {hits}"));
        }
        if let Some(parts) = &definition.log {
            detail(&format!("printf {}", LogPart::as_typed(parts)));
        }
        let hit = Vec::from_iter(hits.iter().filter(|(count, _)| **count > 0));
        let total = (hit.iter()).fold(0, |sum: u64, (count, ranks)| {
            sum.saturating_add(count.saturating_mul(ranks.len()))
        });
        let shares = hit.iter().rev().take(MAX_SITES);
        let shares = shares.map(|(count, ranks)| format!("[{}] {count}", short_set(ranks)));
        let more = if hit.len() > MAX_SITES { " …" } else { "" };
        if total > 0 {
            let (total, shares) = (
                english::count(total, "time"),
                Vec::from_iter(shares).join("  "),
            );
            detail(&format!("breakpoint already hit {total}: {shares}{more}"));
        }
    }
}

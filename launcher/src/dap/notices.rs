//! What the session tells: some of it is kept, and the rest becomes text in the debug console.

use std::cell::RefCell;
use std::rc::Rc;

use whyhang::session::Sink;
use whyhang::session::debugger::command::{Listener, Notice, View};
use whyhang_aggregator::{Detail, Report, answers};
use whyhang_analysis::wording::refusals;
use whyhang_model::debug::{Cause, Fact, Facts};
use whyhang_model::{RankSet, printable};

use super::wire::Client;
use crate::repl;

#[derive(Default)]
pub struct Heard {
    pub audience: Audience,
    /// Why each rank has last stopped, or how it has ended.
    pub states: Facts,
    /// The ranks that have stopped since the editor was last told of a stop.
    pub newly_stopped: RankSet,
    /// Ranks stop one by one, and are told of together.
    untold: Facts,
    pub answer: Facts,
    /// Where the running ranks stay blocked, and on whom.
    pub waits: String,
    pub diagnosis: Option<Diagnosis>,
}

#[derive(Default)]
pub enum Audience {
    /// Nobody has asked.
    #[default]
    Console,
    /// The user has typed a command, and this is its output so far.
    Command(String),
    /// The adapter itself has asked.
    Adapter,
}

/// Of a job whose ranks all wait in MPI, and for a known reason.
pub struct Diagnosis {
    pub is_proven: bool,
    /// The report without its stacks, and the whole one.
    pub findings: String,
    pub text: String,
    pub culprits: RankSet,
}

pub fn listener(heard: &Rc<RefCell<Heard>>, client: &Client) -> Listener {
    let (heard, client) = (Rc::clone(heard), client.clone());
    Box::new(move |notice| heard.borrow_mut().hear(notice, &client))
}

pub fn plain(styled: &str) -> String {
    anstream::adapter::strip_str(styled).to_string()
}

pub fn first_refusal(facts: &Facts) -> Option<String> {
    facts.0.keys().find_map(|fact| match fact {
        Fact::Refused(why) => Some(refusals::refusal(why)),
        _ => None,
    })
}

impl Heard {
    fn hear(&mut self, notice: Notice, client: &Client) {
        if let Notice::Changes(facts) = notice {
            self.note(facts);
        }
        match (&mut self.audience, notice) {
            (Audience::Command(output), _) => *output += &plain(&repl::text(notice)),
            (_, Notice::Changes(facts)) => self.untold.merge(facts.clone()),
            (_, Notice::Blocked(ranks, snapshot)) => {
                self.waits = plain(&Report::new(snapshot, Detail::Program).bare_waits_text(ranks));
            }
            (Audience::Adapter, Notice::Answer(_, facts)) => self.answer = facts.clone(),
            (Audience::Adapter, Notice::Snapshot(View::Diagnosis, snapshot)) => {
                let report = Report::new(snapshot, Detail::Program);
                self.diagnosis = report.explains_hang().then(|| Diagnosis {
                    is_proven: !report.deadlocked().is_empty(),
                    findings: plain(&report.findings_text()),
                    text: plain(&report.text()),
                    culprits: report.culprits().cloned().unwrap_or_default(),
                });
            }
            _ => client.output("console", &plain(&repl::text(notice))),
        }
    }

    fn note(&mut self, facts: &Facts) {
        let is_state = |fact: &Fact| matches!(fact, Fact::Stopped(_) | Fact::Ended(_));
        for (fact, ranks) in facts.0.iter().filter(|(fact, _)| is_state(fact)) {
            self.forget(ranks);
            self.states.add(fact.clone(), ranks);
            if let Fact::Stopped(_) = fact {
                self.newly_stopped |= ranks;
            }
        }
    }

    pub fn forget(&mut self, ranks: &RankSet) {
        self.states.0.retain(|_, own| {
            *own = &*own - ranks;
            !own.is_empty()
        });
    }

    pub fn ranks_stopped_by(&self, wanted: impl Fn(&Cause) -> bool) -> RankSet {
        (self.states).ranks_with(|fact| matches!(fact, Fact::Stopped(stop) if wanted(&stop.cause)))
    }

    /// A plain step or pause shows in the editor anyway.
    pub fn tell_news(&mut self, client: &Client) {
        let news = std::mem::take(&mut self.untold);
        let is_plain = |fact: &Fact| match fact {
            Fact::Stopped(stop) => matches!(stop.cause, Cause::Step | Cause::Interrupt),
            _ => false,
        };
        if !news.0.keys().all(is_plain) {
            client.output("console", &plain(&answers::news(&news)));
        }
    }
}

impl Sink for Client {
    fn say(&self, message: &str) {
        let lines = Vec::from_iter(message.lines().map(printable));
        self.output("console", &format!("whyhang: {}\n", lines.join("\n")));
    }
}

//! Hovers and watches, and the debug console, which takes the prompt's commands.

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use whyhang_aggregator::answers;
use whyhang_model::debug::{Action, FrameChoice};
use whyhang_model::{RankSet, printable};

use super::adapter::{Adapter, Phase};
use super::notices::{Audience, plain};
use super::running::Run;
use super::stops::Occasion;
use super::threads::Place;
use crate::repl::{Flow, Interpreter};

#[derive(Default)]
pub struct Console {
    pub interpreter: Interpreter,
    /// The editor's frame at the last command. Until it chooses another, `up` and `down` hold.
    pub selected: Option<Place>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EvaluateArguments {
    expression: String,
    frame_id: Option<u64>,
    context: Option<String>,
}

impl Adapter {
    pub fn evaluate(&mut self, arguments: EvaluateArguments) -> Result<Value> {
        let (text, place) = (arguments.expression, self.place(arguments.frame_id));
        match arguments.context.as_deref() {
            Some("repl") => self.execute(&text, place.ok()),
            Some("clipboard") => {
                let action = Action::Print(text);
                let facts = self.ask_at(&place?, action.clone());
                Ok(as_result(&plain(&answers::answer(&action, &facts))))
            }
            _ => self.expression_result(&place?, &text),
        }
    }

    fn expression_result(&mut self, place: &Place, text: &str) -> Result<Value> {
        let mut entry = self.value_of(place, text)?;
        entry["result"] = entry["value"].take();
        Ok(entry)
    }

    /// `place` is None while the job runs.
    fn execute(&mut self, text: &str, place: Option<Place>) -> Result<Value> {
        if let Some(place) = &place {
            self.select_frame(place);
        }
        self.session.report_changes();
        let before = (self.session.stop_count, self.session.focus.clone());
        self.heard.borrow_mut().audience = Audience::Command(String::new());
        let (result, awaited) = self.session.without_waiting(|session| {
            for line in text.lines() {
                if self.console.interpreter.execute(session, line)? == Flow::Quit {
                    session.release(true);
                    break;
                }
            }
            Ok::<_, anyhow::Error>(())
        });
        let output = match std::mem::take(&mut self.heard.borrow_mut().audience) {
            Audience::Command(output) => output,
            _ => String::new(),
        };
        self.refresh_breakpoints(true);
        let has_moved = awaited.is_some() || self.session.stop_count != before.0;
        self.follow_command(has_moved, awaited, self.session.focus != before.1);
        let Err(error) = result else {
            return Ok(as_result(&output));
        };
        // Other debuggers' consoles take a bare expression.
        let place = place.filter(|_| output.is_empty() && !has_moved);
        match place.map(|place| self.expression_result(&place, text.trim())) {
            Some(Ok(value)) => Ok(value),
            _ => bail!("{output}{}", printable(&format!("{error:#}"))),
        }
    }

    /// Has the editor show what a command has changed.
    fn follow_command(&mut self, has_moved: bool, awaited: Option<RankSet>, has_new_focus: bool) {
        let is_running = matches!(self.phase, Phase::Running(_));
        if awaited.is_some() || (has_moved && !is_running) {
            return self.set_running(Run::of(awaited.unwrap_or(self.session.focused())));
        }
        // What `why` has repeated is no news.
        if let Phase::Stopped = self.phase {
            self.heard.borrow_mut().newly_stopped = RankSet::default();
            if has_new_focus {
                self.set_running(Run::ended_by(Occasion::Repeat));
            }
        }
    }

    pub fn select_frame(&mut self, place: &Place) {
        if let Some(id) = place
            .frame
            .filter(|_| self.console.selected.as_ref() != Some(place))
        {
            self.unselect_frame();
            // Most often it is the selected one, and `next` or `finish` in a call should not change.
            if self.threads.default_frame(&place.ranks) != Some(id) {
                self.session.ask(&place.ranks, &Action::Thread(id.thread));
                (self.session).ask(&place.ranks, &Action::Frame(FrameChoice::Number(id.frame)));
            }
            self.console.selected = Some(place.clone());
        }
    }

    /// The editor's buttons step the innermost frame, wherever the console has looked.
    pub fn unselect_frame(&mut self) {
        let Some(Place { ranks, .. }) = self.console.selected.take() else {
            return;
        };
        if let Some(id) = self.threads.default_frame(&ranks) {
            self.session.ask(&ranks, &Action::Thread(id.thread));
        }
        (self.session).ask(&self.session.held.clone(), &Action::ResetFrame);
    }
}

fn as_result(text: &str) -> Value {
    json!({"result": text.trim_end(), "variablesReference": 0})
}

//! What each action of the user's does to one rank, whose threads are all stopped meanwhile.

use whyhang_eval::{Expression, Outcome, Store, Variables};
use whyhang_model::debug::{
    Action, Cause, Ending, Fact, FrameChoice, Locking, NameKind, ResumeKind,
};
use whyhang_target::process::task::Stat;

use super::places;
use super::rank::{Mode, Traced};
use super::stride::{Progress, Stride};
use super::thread::{FAULTS, Thread};

const MAX_NAMES: usize = 1000;

impl Traced {
    pub fn act(&mut self, action: &Action) -> Outcome<Vec<Fact>> {
        self.carry_out(action).map_err(|why| match action {
            Action::Print(_)
            | Action::Assign(_)
            | Action::Locals
            | Action::Arguments
            | Action::Resume(ResumeKind::Next | ResumeKind::Step, _) => {
                self.with_script_remedy(why)
            }
            _ => why,
        })
    }

    fn carry_out(&mut self, action: &Action) -> Outcome<Vec<Fact>> {
        let amended = |numbers: Vec<u32>| numbers.into_iter().map(Fact::Amended).collect();
        let done = |()| vec![Fact::Done];
        if let Some(outcome) = self.act_on_waves(action) {
            return outcome;
        }
        match action {
            Action::Set(definition) => {
                let fact = self.set_trigger(definition)?;
                Ok([fact].into_iter().chain(self.note_on_gpu()).collect())
            }
            Action::Amend(numbers, amendment) => self.amend(numbers, amendment).map(amended),
            Action::Clear(spot) => self.clear(spot).map(amended),
            Action::Breakpoints => Ok(self.breakpoints()),
            &Action::Resume(pace, locking) => self.resume(pace, locking).map(done),
            Action::Interrupt => {
                self.wanted_stop = self.is_running().then_some(Cause::Interrupt);
                Ok(done(()))
            }
            &Action::Thread(number) => Ok(vec![self.choose_thread(number)?]),
            &Action::Frame(choice) => Ok(vec![self.choose_frame(choice)?]),
            Action::Print(text) => {
                let (frames, chosen) = self.chosen_frame()?;
                let expression = Expression::parse(text)?;
                let value = frames.evaluate(chosen, |context| expression.value(context))?;
                let (order, name) = (0, String::new());
                Ok(vec![Fact::Value { order, name, value }])
            }
            Action::Assign(text) => self.assign(text).map(done),
            Action::Locals => self.variables(Variables::Locals),
            Action::Arguments => self.variables(Variables::Arguments),
            Action::List(spot, lines) => Ok(vec![self.list(spot, *lines)?]),
            Action::Threads => {
                let waves = self.describe_waves();
                let threads = self.stopped_threads().map(|it| self.describe_thread(it));
                Ok(threads.chain(waves).collect())
            }
            Action::Gpu(question) => self.answer(question),
            Action::Processes => Ok(vec![self.describe_process()]),
            Action::Names(kind, begun) => {
                let mut names = self.names(*kind, begun)?;
                names.retain(|name| name.starts_with(begun));
                Ok(names.into_iter().take(MAX_NAMES).map(Fact::Name).collect())
            }
            Action::Lend => {
                self.check_held()?;
                let note = self.lend_waves();
                self.lend()?;
                Ok([self.describe_process()].into_iter().chain(note).collect())
            }
            Action::Reclaim => {
                self.reclaim();
                Ok(done(()))
            }
        }
    }

    /// A rank that runs already goes on with its step, unless it is told to continue.
    fn resume(&mut self, pace: ResumeKind, locking: Locking) -> Outcome<()> {
        if self.resume_waves(pace, locking)? {
            return Ok(());
        }
        if self.is_running() {
            if pace == ResumeKind::Continue {
                (self.stride, self.locking) = (None, locking);
            }
            return Ok(());
        }
        if pace != ResumeKind::Continue {
            let (frames, _) = self.chosen_frame()?;
            let (stride, progress) = Stride::begin(self.current, pace, &frames, self.chosen)?;
            if let Progress::Done(outcome) = progress {
                self.hold(outcome);
                return Ok(());
            }
            self.stride = Some(stride);
            let pc = frames.stack[0].registers.pc();
            // A thread that is owed a fault must be given it, and not stepped into it again.
            if let Some(thread) = self
                .thread_mut(self.current)
                .filter(|it| it.signal.is_none_or(|signal| !FAULTS.contains(&signal)))
            {
                thread.passes = Some(pc);
            }
        }
        self.locking = locking;
        self.start();
        Ok(())
    }

    fn choose_thread(&mut self, number: Option<u32>) -> Outcome<Fact> {
        self.check_held()?;
        let is_meant = |it: &&Thread| number.map_or(it.tid == self.current, |n| n == it.number);
        let thread = self.stopped_threads().find(is_meant);
        let tid = thread
            .ok_or("There is no such thread. `info threads` lists them.")?
            .tid;
        self.leave_wave();
        if tid != self.current {
            (self.current, self.chosen) = (tid, None);
        }
        Ok(self
            .thread(tid)
            .map_or(Fact::Done, |it| self.describe_thread(it)))
    }

    fn describe_thread(&self, thread: &Thread) -> Fact {
        let stat = Stat::read(&format!("/proc/{}/task/{}/stat", thread.pid, thread.tid));
        Fact::Thread {
            number: thread.number,
            is_current: thread.tid == self.current && !self.waves.is_current(),
            name: stat.map(|stat| stat.name).unwrap_or_default(),
            standing: (self.frames(thread.tid))
                .map_or_else(Default::default, |it| self.standing(&it, false)),
        }
    }

    fn describe_process(&self) -> Fact {
        let (pid, host) = (
            self.process.pid,
            nix::unistd::gethostname().unwrap_or_default(),
        );
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        Fact::Process {
            host: host.to_string_lossy().into_owned(),
            pid,
            program: program.display().to_string(),
        }
    }

    fn choose_frame(&mut self, choice: FrameChoice) -> Outcome<Fact> {
        let (frames, chosen) = self.chosen_frame()?;
        let number = self.move_among(frames.shown.len(), chosen, choice)?;
        Ok(Fact::Frame {
            number: number as u32,
            site: frames.site(number),
        })
    }

    /// Chooses one of `count` frames, and gives its number.
    pub fn move_among(
        &mut self,
        count: usize,
        chosen: usize,
        choice: FrameChoice,
    ) -> Outcome<usize> {
        let last = count.saturating_sub(1);
        let number = match choice {
            FrameChoice::Number(number) if number as usize > last => {
                return Err(format!("The frames are numbered from 0 to {last}."));
            }
            FrameChoice::Number(number) => number as usize,
            FrameChoice::Outward(1..) if chosen == last => {
                return Err("This is the outermost frame; `down` leads back.".to_owned());
            }
            FrameChoice::Outward(..=-1) if chosen == 0 => {
                return Err("This is the innermost frame; `up` leads to its caller.".to_owned());
            }
            FrameChoice::Outward(count) => chosen.saturating_add_signed(count as isize).min(last),
        };
        if choice != FrameChoice::Outward(0) {
            self.chosen = Some(number);
        }
        Ok(number)
    }

    fn variables(&self, which: Variables) -> Outcome<Vec<Fact>> {
        let (frames, chosen) = self.chosen_frame()?;
        let all = frames.evaluate(chosen, |context| whyhang_eval::variables(which, context))?;
        let fact = |((name, value), order)| Fact::Value { order, name, value };
        let facts = Vec::from_iter(all.into_iter().zip(0..).map(fact));
        Ok(if facts.is_empty() {
            vec![Fact::Done]
        } else {
            facts
        })
    }

    fn names(&self, kind: NameKind, begun: &str) -> Outcome<Vec<String>> {
        if kind == NameKind::Function {
            return Ok(places::function_names(&self.space, begun));
        }
        let facts = [
            self.variables(Variables::Locals)?,
            self.variables(Variables::Arguments)?,
        ];
        let names = facts.into_iter().flatten().filter_map(|fact| match fact {
            Fact::Value { name, .. } => Some(name),
            _ => None,
        });
        Ok(names.collect())
    }

    fn assign(&mut self, text: &str) -> Outcome<()> {
        let (frames, chosen) = self.chosen_frame()?;
        let expression = Expression::parse(text)?;
        for store in frames.evaluate(chosen, |context| expression.assignment(context))? {
            let stored = match store {
                Store::Memory { address, bytes } => self.patches.write(address, &bytes).ok(),
                Store::Register { number, bytes } => self
                    .thread(self.current)
                    .and_then(|it| it.store(number, &bytes)),
            };
            stored
                .ok_or("The place of the left side cannot be written. Check it with `print &`.")?;
        }
        Ok(())
    }

    fn reclaim(&mut self) {
        if !matches!(self.mode, Mode::Lent) {
            return;
        }
        match self.seize() {
            Ok(()) => self.wanted_stop = Some(Cause::Interrupt),
            Err(gap) => {
                self.end_group_stop();
                self.threads.clear();
                self.disarm();
                self.set_mode(Mode::Gone(Ending::Lost(
                    whyhang_model::debug::Loss::CannotAttach(gap.reason.into()),
                )));
            }
        }
    }
}

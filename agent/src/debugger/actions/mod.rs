//! What each action of the user's does to one rank, whose threads are all stopped meanwhile.

mod gpu;
mod locations;
mod printf;
mod python;
mod run_to;
mod stacks;
mod threads;
mod values;

use whyhang_debugger::breakpoints::WatchKind;
use whyhang_debugger::control::thread::FAULTS;
use whyhang_debugger::source;
use whyhang_debugger::stepping::{StepPlan, StepProgress};
use whyhang_debugger::waves::WaveResume;
use whyhang_eval::{Expression, Variables};
use whyhang_model::debug::{
    Action, Breakpoint, Catch, Cause, Fact, Locking, NameKind, Refusal, ResumeKind, Trigger,
};

use super::rank::TracedRank;

const MAX_NAMES: usize = 1000;

pub fn perform(rank: &mut TracedRank, action: &Action) -> Result<Vec<Fact>, Refusal> {
    let amended = |numbers: Vec<u32>| numbers.into_iter().map(Fact::Amended).collect();
    let done = |()| vec![Fact::Done];
    rank.waves.pause(&mut rank.run);
    if let Some(answer) = python::on_values(rank, action) {
        return answer;
    }
    match action {
        Action::Set(definition) => {
            let fact = set_breakpoint(rank, definition)?;
            Ok([fact]
                .into_iter()
                .chain(rank.waves.describe_error())
                .collect())
        }
        Action::Amend(numbers, amendment) => {
            (rank
                .breakpoints
                .amend(numbers, amendment, &rank.program.space))
            .map(amended)
        }
        Action::Clear(spec) => {
            let spec = locations::complete(rank, spec)?;
            let there = locations::locate_anywhere(rank, &spec);
            let mut cleared = rank.breakpoints.clear(&spec, &there);
            if let Ok(Some(places)) = python::places(rank, &spec) {
                cleared.extend(rank.breakpoints.clear_script(&places));
            }
            Ok(amended(cleared))
        }
        Action::Breakpoints => Ok(rank.breakpoints.describe(&rank.program.sources)),
        &Action::Resume(kind, locking) => resume(rank, kind, locking).map(done),
        &Action::RunTo(ref spec, how, locking) => run_to::begin(rank, spec, how, locking).map(done),
        Action::Interrupt => {
            rank.run.requested_stop = rank.run.is_running().then_some(Cause::Interrupt);
            Ok(done(()))
        }
        &Action::Thread(number) => threads::select_thread(rank, number).map(Vec::from_iter),
        &Action::Frame(choice) => Ok(vec![threads::select_frame(rank, choice)?]),
        Action::Threads => Ok(threads::describe_all(rank)),
        Action::Stacks => stacks::describe_all(rank),
        Action::ResetFrame => {
            rank.selection.frame = None;
            Ok(done(()))
        }
        Action::Processes => Ok(vec![threads::describe_process(rank)]),
        Action::Print(text) => Ok(vec![values::print(rank, text)?]),
        Action::Inspect(inspection) => values::inspect(rank, inspection),
        Action::InFrame(frame, action) => {
            values::in_frame(rank, *frame, |rank| perform(rank, action))
        }
        &Action::PrintElements(count) => {
            rank.program.print_elements = count;
            Ok(done(()))
        }
        Action::Holds(text) => Ok(vec![Fact::Holds(values::holds(rank, text)?)]),
        Action::Assign(text) => values::assign(rank, text).map(done),
        Action::Format(parts) => Ok(vec![printf::format(rank, parts)?]),
        Action::Locals => values::variables(rank, Variables::Locals),
        Action::Arguments => values::variables(rank, Variables::Arguments),
        Action::List(spec, lines) => Ok(vec![locations::list(rank, spec, *lines)?]),
        Action::Gpu(question) => gpu::answer(rank, question),
        Action::Names(kind, prefix) => {
            let all = match kind {
                NameKind::Function => {
                    let native = source::function_names(&rank.program.space, prefix);
                    [native, python::function_names(rank)].concat()
                }
                NameKind::Variable => values::variable_names(rank, prefix)?,
            };
            Ok(names(all, prefix))
        }
        Action::Lend => {
            rank.run.check_held()?;
            let note = rank.waves.lend();
            rank.handover.lend(&mut rank.run, &mut rank.patches)?;
            Ok([threads::describe_process(rank)]
                .into_iter()
                .chain(note)
                .collect())
        }
        Action::Reclaim => {
            rank.handover.reclaim(&mut rank.run, &mut rank.patches);
            Ok(done(()))
        }
    }
}

fn names(mut all: Vec<String>, prefix: &str) -> Vec<Fact> {
    all.retain(|name| name.starts_with(prefix));
    all.into_iter().take(MAX_NAMES).map(Fact::Name).collect()
}

fn set_breakpoint(rank: &mut TracedRank, definition: &Breakpoint) -> Result<Fact, Refusal> {
    match &definition.trigger {
        Trigger::Reach(spec) => {
            if rank.run.is_running() {
                rank.refresh_libraries();
            }
            let spec = locations::complete(rank, spec)?;
            let gpu_code = rank.waves.has_runtime().then(|| rank.waves.code());
            let script = python::places(rank, &spec)?;
            (rank.breakpoints).add_breakpoint(definition, (spec, script), &rank.program, gpu_code)
        }
        Trigger::Catch(catch) => {
            if rank.run.is_running() {
                rank.refresh_libraries();
            }
            if *catch == Catch::Nan {
                rank.run.prepare_invalid_trap(&mut rank.patches)?;
            }
            (rank.breakpoints).add_catchpoint(definition, catch, &rank.program)
        }
        Trigger::Change(text) | Trigger::Read(text) | Trigger::Access(text) => {
            let (frames, number) = rank.selected_frame()?;
            let expression = Expression::parse(text)?;
            let watched = frames.evaluate(number, |context| expression.watched(context))?;
            let kind = match definition.trigger {
                Trigger::Read(_) => WatchKind::Read,
                Trigger::Access(_) => WatchKind::Access,
                _ => WatchKind::Change,
            };
            let (watched, threads) = ((watched, kind), &mut rank.run.threads);
            (rank.breakpoints).add_watchpoint(definition, watched, &frames, threads, &rank.program)
        }
    }
}

fn resume(rank: &mut TracedRank, kind: ResumeKind, locking: Locking) -> Result<(), Refusal> {
    let (run, sources) = (&rank.run, &rank.program.sources);
    match (rank.waves).plan_resume(kind, locking, run, &rank.selection, sources)? {
        WaveResume::Done(stop) => rank.hold(*stop),
        WaveResume::Planned => rank.resume(locking),
        // A rank that runs already goes on with its step, unless it is told to continue.
        WaveResume::HostThread => match (rank.run.is_running(), kind) {
            (true, ResumeKind::Continue) => (rank.step, rank.run.locking) = (None, locking),
            (true, _) => {}
            (false, ResumeKind::Continue) => rank.resume(locking),
            (false, _) => begin_step(rank, kind, locking)?,
        },
    }
    Ok(())
}

fn begin_step(rank: &mut TracedRank, kind: ResumeKind, locking: Locking) -> Result<(), Refusal> {
    let (frames, _) = rank.selected_frame()?;
    let (step, progress) = match python::step(rank, kind, &frames)? {
        Some(step) => (step, StepProgress::Underway),
        None => StepPlan::begin(kind, &frames, rank.selection.frame)?,
    };
    if let StepProgress::Done(stop) = progress {
        rank.hold(stop);
        return Ok(());
    }
    rank.step = Some(step);
    // A thread with a pending fault must be given it, and not stepped into it again.
    if let Some(thread) = rank.run.threads.get_mut(frames.tid())
        && thread.signal.is_none_or(|signal| !FAULTS.contains(&signal))
    {
        thread.skips_breakpoint_at = Some(frames.stack[0].registers.pc());
    }
    rank.resume(locking);
    Ok(())
}

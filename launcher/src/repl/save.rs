//! `save breakpoints`: a script that sets them again.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use whyhang::session::debugger::DebugSession;
use whyhang_analysis::wording::english;
use whyhang_model::RankSet;
use whyhang_model::debug::{Breakpoint, Catch, LogPart, Trigger};

use super::breakpoint_commands;

pub fn breakpoints(session: &mut DebugSession, path: &Path) -> Result<()> {
    let (all, everyone) = (session.all_breakpoints(), RankSet::from(0..session.size));
    ensure!(
        !all.is_empty(),
        "There is no breakpoint to save. `break` sets one."
    );
    // Breakpoints of all ranks are left to the focus of whoever reads the script.
    let (mut script, mut focus) = (String::new(), &everyone);
    for (definition, ranks) in &all {
        if ranks != focus {
            focus = ranks;
            script += &match *ranks == everyone {
                true => "focus all\n".to_owned(),
                false => format!("focus {ranks}\n"),
            };
        }
        script += &lines(definition);
        if let Some(commands) = session.commands.get(&definition.number) {
            script += &format!("commands\n{}end\n", breakpoint_commands::indented(commands));
        }
    }
    if *focus != everyone {
        script += "focus all\n";
    }
    let name = path.display();
    std::fs::write(path, script).with_context(|| format!("Cannot write {name}; check the path"))?;
    let count = english::count(all.len() as u64, "breakpoint");
    session.say(&format!(
        "Saved {count} to {name}. `source` reads such a file."
    ));
    Ok(())
}

/// The numbers will differ, so later lines name the breakpoint as `$bpnum`.
fn lines(definition: &Breakpoint) -> String {
    let once = if definition.is_temporary { "t" } else { "" };
    let mut text = match (&definition.trigger, &definition.log) {
        (Trigger::Reach(spec), Some(parts)) => {
            format!("dprintf {spec},{}", LogPart::as_typed(parts))
        }
        (Trigger::Reach(spec), None) => format!("{once}break {spec}"),
        (Trigger::Change(text), _) => format!("watch {text}"),
        (Trigger::Read(text), _) => format!("rwatch {text}"),
        (Trigger::Access(text), _) => format!("awatch {text}"),
        (Trigger::Catch(Catch::Nan), _) => format!("{once}catch nan"),
        (Trigger::Catch(Catch::Exception(event, pattern)), _) => {
            let pattern = pattern.as_deref().unwrap_or_default();
            format!("{once}catch {} {pattern}", event.word())
        }
    };
    text = text.trim_end().to_owned() + "\n";
    if let Some(condition) = &definition.condition {
        text += &format!("condition $bpnum {condition}\n");
    }
    if definition.ignore_count > 0 {
        text += &format!("ignore $bpnum {}\n", definition.ignore_count);
    }
    if !definition.is_enabled {
        text += "disable $bpnum\n";
    }
    text
}

//! Why a file, a line or a function takes no breakpoint, or cannot be listed.

use whyhang_model::debug::LocationRefusal;

pub fn refusal(refusal: &LocationRefusal) -> String {
    match refusal {
        LocationRefusal::FrameHasNoLine => {
            "This frame has no line information. Give FILE:LINE or a function.".into()
        }
        LocationRefusal::NoCodeAtLine { path, line } => {
            format!("{path} has no code at line {line} or after it. `list` shows the file.")
        }
        LocationRefusal::NoFunctionInFile { path, name } => {
            format!("{path} has no function `{name}`. `list` shows the file.")
        }
        LocationRefusal::UnknownSource(spec) => {
            format!("No loaded code has lines for `{spec}`. Check the name, and build with -g.")
        }
        LocationRefusal::UnknownPythonSource(spec) => {
            format!(
                "`{spec}` is in no file that the program imports, or that file has changed since \
                 the start. Check the name."
            )
        }
        LocationRefusal::UnreadableSource { path } => format!(
            "{path} cannot be read, or has changed since the build. Restore it, or rebuild."
        ),
        LocationRefusal::PastEndOfFile { path, lines } => format!("{path} has only {lines} lines."),
    }
}

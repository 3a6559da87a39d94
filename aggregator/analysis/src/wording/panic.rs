//! A bug in whyhang itself.

use whyhang_model::Panic;

pub fn explain(panic: &Panic) -> String {
    let Panic {
        location,
        message,
        host,
    } = panic;
    let part = (host.as_ref()).map_or(String::new(), |host| format!(" in the agent on {host}"));
    format!(
        "internal error{part}, at {location}: {message}\n\
         This is a bug in whyhang, not in your job. Please report it, with these lines and a log from WHYHANG_LOG=debug."
    )
}

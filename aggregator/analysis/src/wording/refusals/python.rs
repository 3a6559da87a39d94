//! What cannot be done in Python frames.

use whyhang_model::debug::{PythonError, PythonRefusal};

const RUNS_NOTHING: &str = "whyhang runs no code in the job.";

pub fn refusal(refusal: &PythonRefusal) -> String {
    use PythonRefusal as P;
    match refusal {
        P::NotTraced => {
            "Breakpoints and steps in Python need a job that `whyhang debug -- COMMAND` \
             has started, in which CPython 3.9 to 3.14 starts MPI and has no trace function of \
             its own. \
             `print`, `up` and `down` work here."
                .into()
        }
        P::TooManyBreakpoints { limit } => {
            format!("Python breakpoints can be at {limit} places in all. Delete one.")
        }
        P::NativeOnly => "That works only in compiled code, and this is a Python frame. \
             Use `print` to see a value, and `break ... if` to stop at one."
            .into(),
    }
}

pub fn error(error: &PythonError) -> String {
    use PythonError as P;
    match error {
        P::UnknownName(name) => format!(
            "No symbol \"{name}\" in current context. `info locals` lists the variables here; \
             `up` goes to the caller's."
        ),
        P::Unassigned(name) => {
            format!("\"{name}\" has no value yet. `next` runs the line that is shown.")
        }
        P::UnknownAttribute { class, name } => format!(
            "This {class} stores no attribute \"{name}\". Print the whole to see those that it has."
        ),
        P::ComputedAttribute { class, name } => format!(
            "{class}.{name} is a property or a method, and {RUNS_NOTHING} \
             Print the whole to see what it stores."
        ),
        P::Call(name) => format!(
            "Calls of functions such as `{name}` are not supported, since {RUNS_NOTHING} \
             len, sum, min, max, abs, any, all, isnan and the like are built in."
        ),
        P::Operands { operation, classes } => format!(
            "whyhang cannot apply `{operation}` to {}. Choose an attribute or an element.",
            classes.join(" and ")
        ),
        P::UnknownKey(key) => format!("There is no key {key}. Print the whole to see the keys."),
        P::NotAssignable => {
            format!("In Python, only one element of an array can be assigned, since {RUNS_NOTHING}")
        }
        P::TooLarge { limit } => {
            format!("That needs more than {limit} elements at once. Take a slice.")
        }
    }
}

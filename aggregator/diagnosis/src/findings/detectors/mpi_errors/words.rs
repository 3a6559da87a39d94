//! MPI's errors and invalid arguments in plain words.

use whyhang_analysis::wording::error_classes;
use whyhang_model::{ArgumentValue, InvalidArgument, MpiCall, MpiError, MpiErrorKind, RankSet};

use crate::findings::context::Context;

/// No rank is held for an error in its first `MPI_Init`.
pub fn is_second_init(error: &MpiError) -> bool {
    let is_init = |call: &MpiCall| ["MPI_Init", "MPI_Init_thread"].contains(&call.name());
    error.is_unspecific() && error.call.as_ref().is_some_and(is_init)
}

/// The most that can be said of an error whose argument is not known.
pub fn without_arguments<'a>(error: &'a MpiError, name: &str) -> &'a str {
    match &error.message {
        Some(message) if error.is_unspecific() => message.trim_end_matches('.'),
        _ => error_classes::meaning(name),
    }
}

/// `dest is 4, but MPI_COMM_WORLD has ranks 0-3`
pub fn arguments(context: &Context, error: &MpiError) -> Option<String> {
    let object = error.object.map(|id| context.waits.name(id).to_string());
    let describe = |InvalidArgument { name, value }: &InvalidArgument| match value {
        ArgumentValue::Number(number) => format!("{name} is {number}"),
        ArgumentValue::Rank { rank, size } => {
            let members = match size {
                0 | 1 => "only rank 0".to_owned(),
                _ => format!("ranks 0-{}", size - 1),
            };
            let object = object.as_deref().unwrap_or("its group");
            format!("{name} is {rank}, but {object} has {members}")
        }
        ArgumentValue::Constant(constant) => format!("{name} is {constant}"),
        ArgumentValue::NullPointer => format!("{name} is a null pointer"),
        ArgumentValue::DeadHandle => format!("{name} has been freed, or was never a valid handle"),
        ArgumentValue::Uncommitted => format!("{name} has not been committed with MPI_Type_commit"),
        ArgumentValue::SameAs(other) => format!("{name} is the same buffer as {other}"),
    };
    let all = Vec::from_iter(error.arguments.iter().map(describe));
    (!all.is_empty()).then(|| all.join(", and "))
}

/// It gives the class in plain words if the summary had something more exact to say.
pub fn consequence(error: &MpiError, is_truncation: bool) -> String {
    match error.class() {
        Some(name) if !error.arguments.is_empty() && !is_truncation => {
            format!(
                "MPI ends the job for this error ({}).",
                error_classes::meaning(name)
            )
        }
        _ => "MPI ends the job for this error.".to_owned(),
    }
}

pub fn library_message(error: &MpiError, ranks: &RankSet) -> Option<String> {
    let (rank, message) = ranks.first().zip(error.message.as_ref())?;
    Some(format!(
        "On rank {rank}, the MPI library says: \"{message}\"."
    ))
}

pub fn next_step(error: &MpiError, ranks: &str, is_truncation: bool) -> String {
    match (&error.kind, error.arguments.first()) {
        (MpiErrorKind::BeforeInit, _) => {
            format!(
                "Make {ranks} call MPI_Init first. Constructors of global objects run before main."
            )
        }
        (MpiErrorKind::AfterFinalize, _) => format!(
            "Move this call of {ranks} before MPI_Finalize. A destructor or an exit handler may run after it."
        ),
        _ if is_truncation || error.class() == Some(MpiError::TRUNCATE) => format!(
            "Compare the count and datatype on {ranks} with the sender's, and check that the message is the one meant."
        ),
        _ if is_second_init(error) => format!("Make {ranks} ask MPI_Initialized before this call."),
        (_, Some(argument)) => format!("Find where {ranks} got this value of {}.", argument.name),
        _ if error.is_unspecific() => format!(
            "Read the library's whole message in the job's output, and check the arguments of this call on {ranks}."
        ),
        _ => format!("Check the arguments of this call on {ranks}."),
    }
}

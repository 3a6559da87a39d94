//! The words for catchpoints, for stops where the job would die, and for logged messages.

use whyhang_analysis::wording::{error_classes, refusals};
use whyhang_model::debug::{Catch, Caught, Cause, ExceptionEvent, Fatality, InvalidOperation};
use whyhang_model::{MpiErrorKind, RankSet, Value};

use super::answers::short_set;
use super::page::{PLAIN, Page};

pub fn logged(messages: &[(RankSet, Value)]) -> String {
    let mut page = Page::default();
    for (ranks, message) in messages {
        let (ranks, text) = (short_set(ranks), refusals::with_errors_inline(message).text);
        for line in text.strip_suffix('\n').unwrap_or(&text).split('\n') {
            page.line(PLAIN, &format!("[{ranks}] {}", line.replace('\t', "    ")));
        }
    }
    page.0
}

/// As it follows `catch`.
pub(super) fn catch(catch: &Catch) -> String {
    match catch {
        Catch::Exception(event, None) => event.word().to_owned(),
        Catch::Exception(event, Some(pattern)) => format!("{} {pattern}", event.word()),
        Catch::Nan => "nan".to_owned(),
    }
}

pub(super) fn caught(caught: &Caught) -> &'static str {
    match caught {
        Caught::Exception { event, .. } => match event {
            ExceptionEvent::Throw => "exception thrown",
            ExceptionEvent::Rethrow => "exception rethrown",
            ExceptionEvent::Catch => "exception caught",
        },
        Caught::Nan(_) => "invalid floating-point operation",
    }
}

pub(super) fn caught_remark(caught: &Caught) -> Option<String> {
    match caught {
        Caught::Exception {
            type_name, message, ..
        } => Some(with_message(type_name.as_deref()?, message)),
        &Caught::Nan(operation) => Some(invalid_operation(operation).to_owned()),
    }
}

fn invalid_operation(operation: InvalidOperation) -> &'static str {
    match operation {
        InvalidOperation::Sum => "A sum or difference is about to give NaN, as inf - inf does.",
        InvalidOperation::Product => "A product is about to give NaN, as 0 * inf does.",
        InvalidOperation::Quotient => "A division is about to give NaN, as 0/0 and inf/inf do.",
        InvalidOperation::SquareRoot => {
            "A square root is about to give NaN, as that of a negative number does."
        }
        InvalidOperation::Comparison => "It compares a NaN that was made earlier.",
        InvalidOperation::ToInteger => {
            "It converts a NaN, or a number that is too large, to an integer."
        }
        InvalidOperation::InFunction => {
            "A mathematical function was given an argument for which it has no result, as in \
             sqrt(-1)."
        }
        InvalidOperation::Other => {
            "The operation has no defined result, as inf - inf has none, or uses a signalling NaN."
        }
    }
}

/// What stands in for the line of a stop, if that has none to give.
pub(super) fn place_of(cause: &Cause) -> Option<String> {
    let Cause::Fatal(Fatality::Exit {
        has_main_returned, ..
    }) = cause
    else {
        return None;
    };
    has_main_returned.then(|| "after returning from main".to_owned())
}

/// It comes before the ranks and their line.
pub(super) fn fatality(fatality: &Fatality) -> String {
    let unfinalized = |lacks: bool| if lacks { " without MPI_Finalize" } else { "" };
    match fatality {
        Fatality::Mpi { call, kind, .. } => {
            let call = call.as_ref().map(|call| format!(" in {}", call.name()));
            let class = match kind {
                MpiErrorKind::Class(class) => format!(" {class}"),
                _ => String::new(),
            };
            format!("MPI error{class}{}", call.unwrap_or_default())
        }
        Fatality::PythonException { class, .. } => format!("Uncaught {class}"),
        Fatality::UncaughtException { .. } => "Uncaught exception (SIGABRT)".to_owned(),
        Fatality::FortranError(_) => "Fortran runtime error".to_owned(),
        &Fatality::FortranStop {
            is_error,
            status,
            ref message,
            lacks_finalize,
        } => {
            let code = match (message, status) {
                (Some(text), _) => format!(" '{text}'"),
                (None, 0) => String::new(),
                (None, _) => format!(" with status {status}"),
            };
            match is_error {
                true => format!("ERROR STOP{code}"),
                false => format!("STOP{code}{}", unfinalized(lacks_finalize)),
            }
        }
        &Fatality::Exit {
            status,
            lacks_finalize,
            ..
        } => format!("Exit with status {status}{}", unfinalized(lacks_finalize)),
    }
}

pub(super) fn fatality_remark(fatality: &Fatality) -> String {
    let words = match fatality {
        Fatality::Mpi { kind, message, .. } => match kind {
            MpiErrorKind::Class(class) => {
                let meaning = || error_classes::meaning(class).to_owned();
                Some(message.clone().unwrap_or_else(meaning))
            }
            MpiErrorKind::BeforeInit => Some("The call comes before MPI_Init".to_owned()),
            MpiErrorKind::AfterFinalize => Some("The call comes after MPI_Finalize".to_owned()),
            MpiErrorKind::Unclassified => message.clone(),
        },
        Fatality::PythonException { class, message } => {
            let message = Some(message.clone()).filter(|it| !it.is_empty());
            Some(with_message(class, &message))
        }
        // A type's name keeps its case.
        Fatality::UncaughtException { type_name, message } => {
            Some(format!("It is {}", with_message(type_name, message)))
        }
        Fatality::FortranError(message) => message.clone(),
        Fatality::FortranStop { .. } | Fatality::Exit { .. } => None,
    };
    let words = words.map(|text| {
        let mut letters = text.trim_end_matches('.').chars();
        let first = letters.next().map(|it| it.to_ascii_uppercase());
        format!("{}{}. ", String::from_iter(first), letters.as_str())
    });
    // Launchers differ in what they do about a rank that just leaves.
    let end = match fatality {
        Fatality::Mpi { .. } => "Going on ends the job.",
        Fatality::PythonException { .. } => "Its frames have ended, but keep their values.",
        _ => "Going on ends the rank, and usually the job.",
    };
    words.unwrap_or_default() + end
}

fn with_message(name: &str, message: &Option<String>) -> String {
    (message.as_ref()).map_or(name.to_owned(), |message| format!("{name}: {message}"))
}

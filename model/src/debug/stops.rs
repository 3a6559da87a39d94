//! What stops a rank besides a place in its code, and the messages that breakpoints log.

use serde::{Deserialize, Serialize};

use crate::{MpiCall, MpiErrorKind};

/// What a catchpoint waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Catch {
    /// With a regular expression that the exception's type has to match.
    Exception(ExceptionEvent, Option<String>),
    /// An invalid floating-point operation in the user's code.
    Nan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ExceptionEvent {
    Throw,
    Rethrow,
    Catch,
}

/// What a catchpoint has found.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Caught {
    Exception {
        event: ExceptionEvent,
        type_name: Option<String>,
        message: Option<String>,
    },
    /// It has not been carried out yet.
    Nan(InvalidOperation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum InvalidOperation {
    Sum,
    Product,
    Quotient,
    SquareRoot,
    /// A minimum or a maximum too.
    Comparison,
    ToInteger,
    /// The mathematical library has raised it, for a call of the user's.
    InFunction,
    Other,
}

/// Why a rank is about to end, and to take the job with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fatality {
    Mpi {
        call: Option<MpiCall>,
        kind: MpiErrorKind,
        /// The most specific line of the library's own message.
        message: Option<String>,
    },
    /// It has left the program's outermost frame.
    PythonException { class: String, message: String },
    /// `std::terminate` has raised SIGABRT for it.
    UncaughtException {
        type_name: String,
        message: Option<String>,
    },
    /// With the runtime's message.
    FortranError(Option<String>),
    FortranStop {
        is_error: bool,
        status: i32,
        message: Option<String>,
        lacks_finalize: bool,
    },
    Exit {
        status: i32,
        /// False if it is not known whether MPI is running.
        lacks_finalize: bool,
        /// Then no frame of the user's is left.
        has_main_returned: bool,
    },
}

/// A piece of the message that a breakpoint logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogPart {
    Text(String),
    /// An expression. Without a conversion, it is shown as `print` shows it.
    Value(String, Option<Conversion>),
}

/// One of `printf`'s, such as `%-8.3f`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Conversion {
    pub flags: String,
    pub width: u8,
    pub precision: Option<u8>,
    /// The size that its length modifier gives an integer.
    pub bits: u8,
    pub letter: char,
}

impl ExceptionEvent {
    /// As it follows `catch`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Throw => "throw",
            Self::Rethrow => "rethrow",
            Self::Catch => "catch",
        }
    }
}

impl LogPart {
    /// The format and the arguments, as `dprintf` takes them.
    pub fn as_typed(parts: &[Self]) -> String {
        let (mut format, mut arguments) = (String::new(), String::new());
        for part in parts {
            match part {
                Self::Text(text) => format.extend(text.chars().map(|it| match it {
                    '%' => "%%".to_owned(),
                    '"' | '\\' | '\n' | '\t' => it.escape_default().to_string(),
                    _ => it.to_string(),
                })),
                Self::Value(expression, conversion) => {
                    format += &conversion
                        .as_ref()
                        .map_or("%V".into(), Conversion::to_string);
                    arguments += &format!(", {expression}");
                }
            }
        }
        format!("\"{format}\"{arguments}")
    }
}

impl std::fmt::Display for Conversion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { flags, letter, .. } = self;
        let width = Some(self.width).filter(|&it| it > 0);
        let width = width.map_or(String::new(), |it| it.to_string());
        let precision = self.precision.map_or(String::new(), |it| format!(".{it}"));
        let length = match self.bits {
            8 => "hh",
            16 => "h",
            32 => "",
            _ => "l",
        };
        write!(f, "%{flags}{width}{precision}{length}{letter}")
    }
}

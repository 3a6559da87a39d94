//! Why an expression has no value.

use std::fmt;

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The variable holds nothing, which is shown as a value: `<not allocated>`, say.
    Absent(&'static str),
    Unreadable(u64),
    Said(String),
}

pub const OPTIMIZED_OUT: Fault = Fault::Absent("optimized out");

pub const UNKNOWN_LENGTH: Fault = Fault::Absent("of unknown length");

pub fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Fault::Said(why.into()))
}

/// For debug information that makes no sense, or uses what is not implemented.
pub fn not_understood() -> Fault {
    Fault::Said("Its debug information is not understood. Try it in `gdb RANK`.".to_owned())
}

impl Fault {
    /// How it stands in for a part of a larger value.
    pub fn inline(&self) -> String {
        match self {
            Self::Absent(what) => format!("<{what}>"),
            Self::Unreadable(at) => format!("<error: Cannot access memory at address {at:#x}>"),
            Self::Said(why) => format!("<error: {why}>"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            _ if *self == OPTIMIZED_OUT => f.write_str(
                "The value is optimized out here. Stop where it is in use, or build with -O0.",
            ),
            Self::Absent(what) => write!(f, "The variable is {what}. Try where it has a value."),
            Self::Unreadable(address) => write!(
                f,
                "Cannot access memory at address {address:#x}. Check the pointers and indexes in the expression."
            ),
            Self::Said(why) => f.write_str(why),
        }
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        whyhang_model::printable(&fault.to_string())
    }
}

//! What a debugger needs of a stopped Python rank: its frames, their values, and its source files.

mod outline;
mod program;
mod sources;
mod values;

pub use self::program::{Hook, PythonProgram, ScriptFrame};
pub use self::sources::{ScriptFiles, ScriptTarget, is_same_file, own_name};
pub use self::values::{Scope, ScriptExpression};

//! Questions about values beyond `print`: their parts, their types and their memory.

use serde::{Deserialize, Serialize};

use super::array::ArrayPart;

/// One answer has no more children than this.
pub const MAX_CHILDREN: u32 = 1000;

/// Each text is an expression. None of these changes the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inspection {
    /// These four are answered by [`Fact::Variable`](super::Fact::Variable)s with short texts, or
    /// by `Done` if there are none.
    Variable(String),
    Locals,
    Arguments,
    Children {
        expression: String,
        start: u64,
        count: u32,
    },
    /// Answered by [`Fact::Array`](super::Fact::Array). A scalar is an array without axes.
    Array(String, ArrayPart),
    /// `whatis`, of an expression or of a type's name. It and the next two are answered by a
    /// [`Fact::Value`](super::Fact::Value), whose text may have several lines.
    TypeName(String),
    /// `ptype`
    TypeDefinition(String),
    /// All that follows `x`, which may begin with a format. The rank remembers where it ended.
    Memory(String),
}

/// A frame, by the numbers that `thread` and `frame` take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameId {
    /// None is the selected thread.
    pub thread: Option<u32>,
    pub frame: u32,
}

/// A value as an editor lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variable {
    /// Such as `kappa`, `[3]` or `(:,3)`.
    pub name: String,
    /// Names it in the same frame. Empty if nothing does, and then it has no children.
    pub expression: String,
    pub type_name: String,
    pub children: Children,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Children {
    #[default]
    None,
    Members(u32),
    Elements(u64),
}

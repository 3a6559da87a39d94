//! Why an expression has no value. The aggregator puts each reason into words.

use serde::{Deserialize, Serialize};

/// A field named `ty` holds a type's name as the source writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EvalError {
    // The text cannot be parsed.
    UnexpectedEnd,
    SyntaxError {
        near: String,
    },
    TooManyTokens {
        limit: usize,
    },
    NestedTooDeeply {
        limit: usize,
    },
    UnknownFormat(String),
    UnknownMemoryFormat(String),
    /// The first `x` has none to go on from.
    AddressNeeded,

    // A name is not found.
    NoDebugInfo,
    UnknownSymbol {
        name: String,
        has_debug_info: bool,
    },
    /// A name before parentheses, which may be meant as an array or as a function.
    UnknownCallee(String),
    UnknownTypeName(String),
    UnknownRegister(String),
    UnknownMember {
        name: String,
        ty: String,
    },
    IncompleteType {
        ty: String,
    },
    /// Several Fortran modules have the name. `candidates` are the first few.
    AmbiguousName {
        name: String,
        candidates: Vec<String>,
    },
    /// The variable belongs to a function that has no frame in this thread.
    FunctionNotOnStack {
        name: String,
        function: Option<String>,
    },

    // The value cannot be read.
    Absent(Absence),
    Unreadable(u64),
    /// The debug information makes no sense, or uses what is not implemented.
    UnsupportedDebugInfo,
    UntypedSymbol,
    ValueTooLarge,
    ComputedHasNoAddress,
    RegisterHasNoAddress,
    BitFieldHasNoAddress,
    NotWatchable,

    // An operator does not apply.
    NotANumber {
        ty: String,
    },
    NotAPointer {
        ty: String,
    },
    NotAnArray {
        ty: String,
    },
    NoMembers {
        name: String,
        ty: String,
    },
    NotAnInteger,
    OperatorNeedsIntegers,
    ComplementNeedsInteger,
    DivisionByZero,
    VoidPointer,
    InvalidCast {
        from: String,
        to: String,
    },
    VirtualBase,
    FunctionCall,
    OperatorCall,
    IntrinsicArguments(String),
    UnexpectedRange,
    UnexpectedType,
    UnexpectedAssignment,

    Python(PythonError),

    // A subscript does not fit.
    EmptyArray {
        index: i128,
    },
    OutOfBounds {
        index: i128,
        lower: i64,
        upper: i128,
    },
    ZeroStride,
    LastIndexNeeded,
    SubscriptCount {
        dimensions: usize,
    },
    NoSuchDimension {
        dimensions: usize,
    },
    RepeatCount(i128),
    InvalidSubstring,
    BitVectorSection,
    /// The Fortran component lies outside the elements, so it forms no array.
    ComponentPerElement(String),

    // An operation on whole arrays does not apply.
    NotNumbers {
        ty: String,
    },
    /// The counts along the axes of two operands.
    ShapesDiffer(Vec<u64>, Vec<u64>),
    /// A reduction has no element to give.
    NoElements,
    TooManyElements {
        limit: u64,
    },
    /// An array stands where one truth value is needed.
    ArrayAsCondition,
    /// A pointer stands where an array is needed.
    LengthNeeded,
    ComplexHasNoOrder,
    ReductionAlongDimension,
    NoSuchKey,

    // The assignment cannot be made.
    NotAnAssignment,
    NotAssignable,
    StringNeeded,
    StringTooLong {
        capacity: usize,
    },
    ContainerAssignment,
    AggregateAssignment {
        ty: String,
    },
    RegisterNotWritable,
}

/// A field named `class` holds the name of an object's class.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PythonError {
    UnknownName(String),
    Unassigned(String),
    UnknownAttribute {
        class: String,
        name: String,
    },
    /// A property, a method, or whatever else takes code to find.
    ComputedAttribute {
        class: String,
        name: String,
    },
    Call(String),
    /// The operator or function does not take operands of these classes.
    Operands {
        operation: String,
        classes: Vec<String>,
    },
    /// With the key as Python writes it.
    UnknownKey(String),
    NotAssignable,
    TooLarge {
        limit: u64,
    },
}

/// Why a variable holds nothing. It is shown as a value, such as `<not allocated>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Absence {
    OptimizedOut,
    UnknownLength,
    InWideRegister,
    /// A caller's register that no callee has saved.
    NotSaved,
    NotLoaded,
    NotAllocated,
    NotAssociated,
    /// An optional argument that was left out.
    NotPresent,
    /// A pointer that was optimised away, into a variable that was not.
    SyntheticPointer,
    /// A container with an impossible length.
    Corrupt,
}

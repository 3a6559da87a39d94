//! Why an expression, or a part of its value, cannot be shown.

use whyhang_model::debug::{Absence, EvalError};
use whyhang_model::{Value, printable};

use crate::wording::arrays;

const SYNTAX_ADVICE: &str = "Check its operators, brackets and quotes.";
const NO_CALLS: &str = "Function calls are not supported: whyhang runs no code in the job. \
     `gdb RANK` hands one rank to gdb, which does.";

/// The value with each of its errors and summaries written into its text. The summary of an array
/// whose elements are shown gets a line of its own.
pub fn with_errors_inline(value: &Value) -> Value {
    let errors = value.errors.iter().map(|(at, error)| (*at, inline(error)));
    let summaries = value.summaries.iter().map(|(at, summary)| {
        let follows = (value.text.get(..*at)).is_some_and(|it| it.ends_with([')', '}']));
        let lead = if follows { "\n" } else { "" };
        (*at, format!("{lead}{}", arrays::summary(summary)))
    });
    let mut parts = Vec::from_iter(errors.chain(summaries));
    parts.sort_by_key(|it| it.0);
    let (mut text, mut start) = (String::new(), 0);
    for (offset, part) in parts {
        if let Some(before) = value.text.get(start..offset) {
            (text, start) = (text + before + &part, offset);
        }
    }
    Value {
        text: text + &value.text[start..],
        errors: Vec::new(),
        summaries: Vec::new(),
        number: value.number,
        has_nan: value.has_nan,
        nans: value.nans.clone(),
    }
}

fn inline(part: &EvalError) -> String {
    match part {
        EvalError::Absent(what) => format!("<{}>", absence(*what)),
        EvalError::Unreadable(at) => format!("<error: Cannot access memory at address {at:#x}>"),
        _ => format!("<error: {}>", error(part)),
    }
}

fn absence(absence: Absence) -> &'static str {
    match absence {
        Absence::OptimizedOut => "optimized out",
        Absence::UnknownLength => "of unknown length",
        Absence::InWideRegister => "in a wide vector register",
        Absence::NotSaved => "not saved",
        Absence::NotLoaded => "not loaded",
        Absence::NotAllocated => "not allocated",
        Absence::NotAssociated => "not associated",
        Absence::NotPresent => "not present",
        Absence::SyntheticPointer => "synthetic pointer",
        Absence::Corrupt => "not constructed, or corrupt",
    }
}

pub fn no_symbol(name: &str) -> String {
    printable(&format!("No symbol \"{name}\" in current context."))
}

pub fn error(error: &EvalError) -> String {
    use EvalError as E;
    let sentences: &str = match error {
        E::UnexpectedEnd => &format!("The expression ends too soon. {SYNTAX_ADVICE}"),
        E::SyntaxError { near } => {
            &format!("A syntax error in expression, near `{near}`. {SYNTAX_ADVICE}")
        }
        E::TooManyTokens { limit } => {
            &format!("The expression has more than {limit} words and signs. Shorten it.")
        }
        E::NestedTooDeeply { limit } => {
            &format!("The expression is nested more than {limit} deep. Shorten it.")
        }
        E::UnknownFormat(letters) => {
            &format!("There is no format /{letters}. Use /x, /z, /o, /t, /d, /u, /c, /a or /s.")
        }
        E::UnknownMemoryFormat(letters) => &format!(
            "`x` has no format /{letters}. Give a count, one of x z o t d u c a f s, and a size \
             b, h, w or g, as in x/4gx. `gdb RANK` shows instructions."
        ),
        E::AddressNeeded => "Give the address to begin at, as in x/4gx &a.",

        E::NoDebugInfo => {
            "This frame has no debug information. Choose another with `up`, or build with -g."
        }
        E::UnknownSymbol {
            name,
            has_debug_info: true,
        } => &format!(
            "{} `info locals` lists the variables here; `up` goes to the caller's.",
            no_symbol(name)
        ),
        E::UnknownSymbol { name, .. } => &format!(
            "{} This frame has no debug information: choose another with `up`, or build with -g.",
            no_symbol(name)
        ),
        E::UnknownCallee(name) => &format!(
            "\"{name}\" is no array here, and none of the functions in `help print`. {NO_CALLS}"
        ),
        E::UnknownTypeName(name) => {
            &format!("No type \"{name}\" in current context. Write it as the source does.")
        }
        E::UnknownRegister(name) => &format!(
            "There is no ${name}. Use $rank, or a register such as $pc, $sp, $rax on x86-64 or $x0 on aarch64."
        ),
        E::UnknownMember { name, ty } => {
            &format!("There is no member named {name} in {ty}. Print the whole to see them.")
        }
        E::IncompleteType { ty } => {
            &format!("No debug information defines {ty}. Build its library with -g.")
        }
        E::AmbiguousName { name, candidates } => &format!(
            "Several modules have \"{name}\". Write one of {}.",
            candidates.join(", ")
        ),
        E::FunctionNotOnStack { name, function } => &format!(
            "\"{name}\" belongs to {}, which is not on this thread's stack. \
             Choose a thread that is in it.",
            function.as_deref().unwrap_or("a function")
        ),

        E::Absent(Absence::OptimizedOut) => {
            "The value is optimized out here. Stop where it is in use, or build with -O0."
        }
        E::Absent(what) => &format!(
            "The variable is {}. Try where it has a value.",
            absence(*what)
        ),
        E::Unreadable(address) => &format!(
            "Cannot access memory at address {address:#x}. \
             Check the pointers and indexes in the expression."
        ),
        E::UnsupportedDebugInfo => "Its debug information is not understood. Try it in `gdb RANK`.",
        E::UntypedSymbol => {
            "Its type is not known. Cast it to its declared type, as in (int) NAME, \
             or build with -g."
        }
        E::ValueTooLarge => "The value is larger than 1 MiB. Take a part of it.",
        E::ComputedHasNoAddress => {
            "That value is computed and has no address. Name a variable that lies in memory."
        }
        E::RegisterHasNoAddress => {
            "That variable is kept in registers here and has no address. Build with -O0."
        }
        E::BitFieldHasNoAddress => "A bit field has no address. Take that of its structure.",
        E::NotWatchable => "That is not one piece of memory of known size. Watch one element.",

        E::NotANumber { ty } => {
            &format!("A value of type {ty} is not a number. Choose an element or a member.")
        }
        E::NotAPointer { ty } => {
            &format!("A value of type {ty} is not a pointer. Cast it, as in *(int *) ADDRESS.")
        }
        E::Python(error) => &super::python::error(error),
        E::NotAnArray { ty } => {
            &format!("A value of type {ty} is not an array. Leave out the subscript.")
        }
        E::NoMembers { name, ty } => {
            &format!("A value of type {ty} has no members. Leave out \"{name}\".")
        }
        E::NotAnInteger => "A whole number is needed there. Convert it, with (int) or int().",
        E::OperatorNeedsIntegers => {
            "That operator takes whole numbers. Convert them, with (int) or int()."
        }
        E::ComplementNeedsInteger => "~ takes a whole number. Convert it with (int).",
        E::DivisionByZero => {
            "Division by zero. Test the divisor first, as in `n != 0 && x / n > 1`."
        }
        E::VoidPointer => "That is a void pointer. Cast it, as in *(double *) p.",
        E::InvalidCast { from, to } => {
            &format!("A value of type {from} cannot be cast to {to}. Cast a pointer to it.")
        }
        E::VirtualBase => "The base class is virtual. Cast it in `gdb RANK`.",
        E::FunctionCall => NO_CALLS,
        E::OperatorCall => &format!("That would call an operator. {NO_CALLS}"),
        E::IntrinsicArguments(name) => {
            &format!("{name}() does not take these arguments here. `gdb RANK` can call functions.")
        }
        E::UnexpectedRange => "A range is a subscript. Write it as in a[2:5] or a(2:5).",
        E::UnexpectedType => "That is a type. Name a variable.",
        E::UnexpectedAssignment => {
            "That is an assignment. Write == to compare, or `set var` to assign."
        }

        E::EmptyArray { index } => &format!("It is empty, and has no element {index}."),
        E::OutOfBounds {
            index,
            lower,
            upper,
        } => &format!("The index {index} is out of bounds. Give one from {lower} to {upper}."),
        E::ZeroStride => "A stride cannot be 0.",
        E::LastIndexNeeded => "The array's length is not known. Give the last index too.",
        E::SubscriptCount { dimensions } => {
            &format!("Give one subscript for each dimension: it has {dimensions}.")
        }
        E::NoSuchDimension { dimensions } => &format!("Give a dimension from 1 to {dimensions}."),
        E::RepeatCount(count) => &format!("The count after @ is {count}. Give 1 or more."),
        E::InvalidSubstring => "A substring has a first and a last index. Write it as in s(2:5).",
        E::BitVectorSection => {
            "A std::vector<bool> has no sections. Print all of it, or one element."
        }
        E::ComponentPerElement(name) => {
            &format!("Each element has its own \"{name}\". Choose one element.")
        }

        E::NotNumbers { ty } => &format!(
            "A value of type {ty} is no array of numbers. Name an array, or a part of one."
        ),
        E::ShapesDiffer(left, right) => {
            let [left, right] = [left, right]
                .map(|counts| Vec::from_iter(counts.iter().map(u64::to_string)).join(" x "));
            &format!("The arrays have {left} and {right} elements. Take sections of one shape.")
        }
        E::NoElements => "There is no element to choose from: the array or its mask is empty.",
        E::TooManyElements { limit } => {
            &format!("That takes more than {limit} elements. Ask for a smaller part.")
        }
        E::ArrayAsCondition => "That is an array of truth values. Put any() or all() around it.",
        E::LengthNeeded => {
            "The array's length is not known. Give it, as in p[0]@n, p[0:n-1] or a(1:n)."
        }
        E::ComplexHasNoOrder => "Complex numbers have no order. Take abs(), real() or aimag().",
        E::ReductionAlongDimension => {
            "`dim` is supported only for one dimension. Leave it out, or take a section."
        }
        E::NoSuchKey => "The map has no such key. `print` of the map lists its keys.",

        E::NotAnAssignment => "That is no assignment. Write `set var NAME = VALUE`.",
        E::NotAssignable => {
            "The left side is not a variable, or the compiler has replaced it with \
             a constant or a calculation here. Name a variable, or build with -O0."
        }
        E::StringNeeded => "The variable is a string. Give one, in quotes.",
        E::StringTooLong { capacity } => {
            &format!("The variable holds {capacity} characters. Give a string that fits.")
        }
        E::ContainerAssignment => {
            "That would call the container's own code. Assign to its elements."
        }
        E::AggregateAssignment { ty } => &format!(
            "A value of type {ty} cannot be set to that as a whole. \
             Assign to its elements or members."
        ),
        E::RegisterNotWritable => {
            "The variable is in a register that cannot be written from here. \
             Use `finish` to get back to its frame first."
        }
    };
    printable(sentences)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_written_at_their_places_and_a_wrong_place_is_skipped() {
        let value = Value {
            text: "{é = , b = }".to_owned(),
            errors: vec![
                (2, EvalError::ZeroStride),
                (6, EvalError::Absent(Absence::OptimizedOut)),
                (12, EvalError::Unreadable(8)),
                (99, EvalError::ZeroStride),
            ],
            ..Value::default()
        };
        assert_eq!(
            with_errors_inline(&value).text,
            "{é = <optimized out>, b = <error: Cannot access memory at address 0x8>}"
        );
    }
}

//! Where an MPI function has which parameter.

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::MpiCall;
use whyhang_recorder_abi::calls::transfers::{CountArguments, Pattern};
use whyhang_recorder_abi::calls::{CALLS, CallForm, CallKind, CollectiveCall, ObjectKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    /// Any of its three bindings. They pass all by reference.
    Fortran,
}

/// One of the functions by which a call can be made.
#[derive(Clone, PartialEq)]
pub struct Binding {
    pub call: MpiCall,
    pub language: Language,
    pub has_large_counts: bool,
    /// It takes a buffer as a descriptor, which begins with the buffer's address.
    pub has_descriptors: bool,
}

/// The positions of parameters. A count has its datatype after it, and a peer its tag.
#[derive(Default)]
pub struct Signature {
    pub communicator: usize,
    pub send: Option<TransferParameters>,
    pub receive: Option<TransferParameters>,
    pub root: Option<usize>,
    pub count: Option<usize>,
    /// What the call may have written by now.
    pub outputs: Vec<Output>,
}

#[derive(Clone, Copy)]
pub struct TransferParameters {
    pub peer: usize,
    pub count: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Output {
    /// With its count, if one count gives its whole size.
    Buffer(usize, Option<usize>),
    Status(usize),
    Handle(usize),
}

impl Binding {
    /// By the name of the function that begins at `entry`.
    pub fn at(entry: &BinaryAddress) -> Option<Self> {
        let function = entry.function().filter(|it| it.start == entry.offset)?;
        Self::named(std::str::from_utf8(function.name).ok()?)
    }

    fn named(symbol: &str) -> Option<Self> {
        let call = MpiCall::from_symbol(symbol)?;
        let plain = symbol.strip_prefix('P').unwrap_or(symbol);
        let is_c = plain.strip_suffix("_c").unwrap_or(plain) == call.name();
        let lower = symbol.to_ascii_lowercase();
        let lower = lower.trim_end_matches('_');
        Some(Self {
            call,
            language: if is_c { Language::C } else { Language::Fortran },
            has_large_counts: lower.ends_with("_c") || lower.ends_with("_large"),
            has_descriptors: lower.contains("_f08ts") || lower.contains("_fts"),
        })
    }
}

impl Signature {
    /// None unless the call waits or polls, and names a communicator.
    pub fn of(call: &MpiCall) -> Option<Self> {
        let name = call.name().strip_prefix("MPI_")?;
        let (_, kind) = CALLS.iter().find(|(own, _)| *own == name)?;
        let transfer = |peer, count| Some(TransferParameters { peer, count });
        let receiving = |buffer: usize, source: usize| Self {
            communicator: source + 2,
            receive: transfer(source, Some(buffer + 1)),
            outputs: vec![
                Output::Buffer(buffer, Some(buffer + 1)),
                Output::Status(source + 3),
            ],
            ..Self::default()
        };
        Some(match *kind {
            CallKind::Send(_, CallForm::Blocking) => Self {
                communicator: 5,
                send: transfer(3, Some(1)),
                ..Self::default()
            },
            CallKind::Receive(CallForm::Blocking) => receiving(0, 3),
            CallKind::Exchange { source } => Self {
                send: transfer(3, Some(1)),
                ..receiving(if source == 5 { 0 } else { 5 }, source)
            },
            CallKind::Probe { polls, takes } => Self {
                communicator: 2,
                receive: transfer(0, None),
                outputs: vec![Output::Status(3 + usize::from(polls) + usize::from(takes))],
                ..Self::default()
            },
            CallKind::Collective(call) => Self::of_collective(&call)?,
            CallKind::CreateGroup => Self {
                outputs: vec![Output::Handle(3)],
                ..Self::default()
            },
            _ => return None,
        })
    }

    fn of_collective(call: &CollectiveCall) -> Option<Self> {
        let is_blocking = call.request.is_none() && !call.is_persistent;
        (is_blocking && call.object_kind == ObjectKind::Communicator).then_some(())?;
        let single = |counts| match counts {
            CountArguments::One(position) => Some(position),
            _ => None,
        };
        let sent = call.transfer.and_then(|transfer| single(transfer.sent));
        let buffer = match (call.operation, call.transfer, call.data) {
            (Some(_), ..) => Some(Output::Buffer(1, call.data)),
            (_, Some(transfer), _) => Some(match transfer.pattern {
                Pattern::Scatter(buffer) => Output::Buffer(buffer, single(transfer.expected)),
                _ => Output::Buffer(if sent.is_some() { 3 } else { 4 }, None),
            }),
            (.., count) => count.map(|_| Output::Buffer(0, count)),
        };
        let made = (call.makes).map(|(_, position)| Output::Handle(position));
        Some(Self {
            communicator: call.object,
            root: call.root,
            count: call.data.or(sent),
            outputs: buffer.into_iter().chain(made).collect(),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_functions_name_gives_its_binding() {
        use Language::{C, Fortran};
        for (symbol, expected) in [
            ("PMPI_Recv", (C, false, false)),
            ("MPI_Recv_c", (C, true, false)),
            ("PMPI_RECV", (Fortran, false, false)),
            ("PMPI_Recv_f", (Fortran, false, false)),
            ("mpi_recv_f08_", (Fortran, false, false)),
            ("mpi_recv_f08ts_large_", (Fortran, true, true)),
        ] {
            let it = Binding::named(symbol).unwrap();
            let found = (it.language, it.has_large_counts, it.has_descriptors);
            assert!(
                it.call.name() == "MPI_Recv" && found == expected,
                "{symbol}"
            );
        }
    }
}

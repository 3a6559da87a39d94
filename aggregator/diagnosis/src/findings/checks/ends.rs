//! The calls of a fault at the lines by which the user knows them.

use whyhang_analysis::stacks::frames::{FrameOwner, ShownFrame};
use whyhang_analysis::stacks::{call_paths, describe};
use whyhang_model::Snapshot;
use whyhang_model::check::{Check, CheckedCall};

use crate::findings::CallEnd;

/// A long cycle says no more than its start.
const MAX_ENDS: usize = 64;
const MAX_CALLERS: usize = 3;

/// Their roles are yet to be given.
pub fn ends<'a, 'c>(
    snapshot: &'a Snapshot,
    check: &Check,
    calls: impl IntoIterator<Item = &'c CheckedCall>,
) -> Vec<CallEnd<'a>> {
    let mut ends = Vec::from_iter(calls.into_iter().take(MAX_ENDS).map(|call| {
        let path = check.path(call.path).map_or(&[][..], |path| &path.0);
        CallEnd {
            ranks: call.ranks.clone(),
            position: call_paths::position(&snapshot.symbols, path, &call.call),
            role: "",
            callers: Vec::new(),
        }
    }));
    let callers = Vec::from_iter(ends.iter().map(|end| caller(end, &ends)));
    for (end, caller) in ends.iter_mut().zip(callers) {
        end.callers
            .extend(caller.map(|frame| (frame, end.ranks.clone())));
    }
    ends
}

/// The user's lines from the site outwards.
fn users_frames<'e, 'a>(end: &'e CallEnd<'a>) -> Vec<&'e ShownFrame<'a>> {
    let site = end.position.site();
    let frames = end.position.path.iter().rev();
    let above = frames.skip_while(|&frame| Some(frame) != site);
    Vec::from_iter(above.filter(|frame| frame.owner == FrameOwner::User))
}

/// The line that tells it from another end at the same site, or else the one that called its
/// wrapper or its function.
fn caller<'a>(end: &CallEnd<'a>, all: &[CallEnd<'a>]) -> Option<ShownFrame<'a>> {
    let own = users_frames(end);
    let parting = all.iter().find_map(|other| {
        let other = users_frames(other);
        let shared = own.iter().zip(&other).take_while(|(a, b)| a == b).count();
        own.get(shared).filter(|_| shared > 0).copied()
    });
    let caller = (parting.or(end.position.wrapper_caller())).or(own.get(1).copied());
    // Fortran's `main` is the compiler's, and has the line of a `use` or of the program's end.
    let is_start = |it: &ShownFrame| {
        it.function == Some("main")
            && it.source.is_some_and(|line| {
                let extension = line.path.rsplit('.').next().unwrap_or_default();
                extension.starts_with(['f', 'F'])
            })
    };
    caller
        .filter(|it| it.source.is_some() && !is_start(it))
        .cloned()
}

/// The library's name, if it has made all of these calls from one line of the user's or from none.
/// Where the user's lines differ, they may be what is wrong.
pub fn are_inside_library<'a>(ends: &[CallEnd<'a>]) -> Option<&'a str> {
    let first = ends.first()?;
    let is_alike =
        |end: &CallEnd<'a>| end.library().is_some() && users_frames(end) == users_frames(first);
    ends.iter().all(is_alike).then(|| first.library())?
}

impl<'a> CallEnd<'a> {
    /// `MPI_Send`, `MPI_Allreduce in VecNorm`, `mpi4py's bcast`
    pub fn name(&self) -> String {
        let call = self.call_name();
        match (self.position.pickling, self.position.library_call()) {
            (Some(method), _) => describe::pickling(method),
            (None, Some(entry)) => format!("{call} in {entry}"),
            (None, None) => call.to_owned(),
        }
    }

    pub fn call_name(&self) -> &str {
        self.position.call().map_or("MPI", |call| call.name())
    }

    /// `MPI_Send at ring.c:12`
    pub fn at(&self) -> String {
        self.name() + &describe::site(&self.position).unwrap_or_default()
    }

    /// Equal for calls that the user would take for the same.
    pub(super) fn identity(&self) -> (String, Option<ShownFrame<'a>>, Option<ShownFrame<'a>>) {
        let plain = |frame: &ShownFrame<'a>| ShownFrame {
            inlined: false,
            trust: None,
            ..frame.clone()
        };
        let (site, caller) = (self.position.site(), self.position.wrapper_caller());
        (self.name(), site.map(plain), caller.map(plain))
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.ranks |= &other.ranks;
        for (frame, ranks) in other.callers {
            let has_room = self.callers.len() < MAX_CALLERS;
            match self
                .callers
                .iter_mut()
                .find(|(known, _)| known.source == frame.source)
            {
                Some((_, known)) => *known |= &ranks,
                None if has_room => self.callers.push((frame, ranks)),
                None => {}
            }
        }
    }

    /// The binary or the Python file of the library that has chosen to make the call. A binding
    /// such as Boost.MPI's `send` only passes on the user's own call.
    fn library(&self) -> Option<&'a str> {
        const PASSED_ON: [&str; 12] = [
            "send",
            "recv",
            "probe",
            "wait",
            "bcast",
            "broadcast",
            "reduce",
            "gather",
            "scatter",
            "alltoall",
            "barrier",
            "scan",
        ];
        let (path, site) = (&self.position.path, self.position.site()?);
        let entry = self.position.library_call();
        let method = entry.map(|it| it.rsplit("::").next().unwrap_or(it).to_ascii_lowercase());
        let is_binding = method.is_some_and(|it| PASSED_ON.iter().any(|call| it.ends_with(call)));
        let innermost = path.last()?;
        let is_foreign = match innermost.owner {
            // A header's code is compiled into the program, and is as good as its own.
            FrameOwner::Library => {
                innermost.is_python()
                    || !(path.iter())
                        .any(|it| it.owner == FrameOwner::User && it.module == innermost.module)
            }
            // It is installed in a folder of the user's, and has no lines.
            _ => {
                innermost.source.is_none()
                    && site.source.is_some()
                    && innermost.module != site.module
            }
        };
        let file = || innermost.source.map(|line| line.file_name());
        (is_foreign && !is_binding).then(|| innermost.module.or_else(file))?
    }
}

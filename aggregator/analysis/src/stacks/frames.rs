//! A thread's frames as a reader sees them. Ranks are merged by this view.

use whyhang_model::{Frame, FrameRole, ModuleRole, MpiCall, SourceLine, Symbols, Trust};

use super::glue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// From the program's first function to its MPI call.
    Program,
    Full,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShownFrame<'a> {
    pub owner: FrameOwner,
    pub source: Option<&'a SourceLine>,
    pub function: Option<&'a str>,
    pub module: Option<&'a str>,
    /// Kept only where nothing else tells two places apart.
    pub offset: Option<u64>,
    pub inlined: bool,
    /// Set if the frame was not simply on the stack.
    pub trust: Option<Trust>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum FrameOwner {
    /// The user wrote it.
    User,
    /// A library or a standard header that the program uses.
    Library,
    Runtime,
    Call(MpiCall),
}

impl<'a> ShownFrame<'a> {
    /// A compiler may have given `call` the line of the construct around it.
    pub(super) fn correct_line(&mut self, symbols: &'a Symbols, call: &MpiCall) {
        let calls = self.source.and_then(|line| symbols.call_lines.get(line));
        self.source = calls.and_then(|all| all.get(call)).or(self.source);
    }

    pub fn name(&self) -> Option<&str> {
        match &self.owner {
            FrameOwner::Call(call) => Some(call.name()),
            _ => self.function,
        }
    }

    pub fn is_python(&self) -> bool {
        self.trust == Some(Trust::Python)
    }

    /// The frames below it are those of a signal's handler.
    pub fn is_signal_return(&self) -> bool {
        matches!(
            self.function,
            Some("__restore_rt" | "__kernel_rt_sigreturn")
        )
    }

    pub fn is_programs(&self) -> bool {
        matches!(self.owner, FrameOwner::User | FrameOwner::Library)
    }

    /// Whether it names a function that the authors of the program or of a library wrote.
    pub fn is_meaningful(&self) -> bool {
        let Some(name) = self.function.filter(|_| self.is_programs()) else {
            return false;
        };
        self.is_python() || !(glue::is_glue(self) || glue::in_standard_library(name).is_some())
    }
}

/// Outermost first, with inlined functions as frames of their own.
pub fn frames<'a>(symbols: &'a Symbols, frames: &[Frame], detail: Detail) -> Vec<ShownFrame<'a>> {
    let mut shown = Vec::<ShownFrame>::new();
    let is_runtime = |frame: &ShownFrame| frame.owner == FrameOwner::Runtime;
    for (frame, part) in frames.iter().zip(symbols.parts(frames)) {
        match (part, detail) {
            // What comes before an interpreter only starts it.
            (FrameRole::Interpreter, Detail::Program) if shown.iter().all(is_runtime) => {
                shown.clear()
            }
            (FrameRole::Internal | FrameRole::Interpreter, Detail::Program) => {}
            (FrameRole::Call(call), Detail::Program) => {
                if let Some(caller) = shown.last_mut() {
                    caller.correct_line(symbols, &call);
                }
                shown.push(ShownFrame {
                    owner: FrameOwner::Call(call),
                    source: None,
                    function: None,
                    module: None,
                    offset: None,
                    inlined: false,
                    trust: None,
                });
            }
            (part, _)
                if symbols.is_recorder(frame.address) && !matches!(part, FrameRole::Call(_)) => {}
            (part, _) => shown.extend(expand(symbols, frame, part == FrameRole::Program, detail)),
        }
    }
    if detail == Detail::Program {
        shown.drain(..start_up_length(&shown));
        drop_python_start_up(&mut shown);
        name_regions(&mut shown);
        glue::remove(&mut shown);
    }
    shown
}

/// The frame to send the user to: their own line, or else their own function, or else the last
/// function with a meaningful name.
pub fn site<'f, 'a>(frames: &'f [ShownFrame<'a>]) -> Option<&'f ShownFrame<'a>> {
    let frames = frames.iter().filter(|frame| frame.is_programs());
    frames.max_by_key(|frame| {
        let (is_users, has_line) = (frame.owner == FrameOwner::User, frame.source.is_some());
        let is_meaningful = frame.is_meaningful();
        // Every rank is in `main`, and it may be all that a stripped program names. A script's
        // `main` is a function like any other, which the script's last line calls.
        let is_main = matches!(frame.function, Some("main" | "MAIN__")) && !frame.is_python();
        (
            is_users && has_line,
            is_users && is_meaningful && !is_main,
            is_meaningful && has_line,
            is_meaningful && !is_main,
            is_users,
            has_line,
        )
    })
}

/// A wave's frames. All of a GPU's code counts as the program's.
pub fn device_frames<'a>(symbols: &'a Symbols, frames: &[Frame]) -> Vec<ShownFrame<'a>> {
    let shown = frames
        .iter()
        .flat_map(|frame| expand(symbols, frame, true, Detail::Program));
    // Each rank may have loaded its own copy under another name.
    let named = |frame: ShownFrame<'a>| ShownFrame {
        module: frame.module.filter(|_| frame.offset.is_some()),
        ..frame
    };
    shown.map(named).collect()
}

fn expand<'a>(
    symbols: &'a Symbols,
    frame: &Frame,
    is_programs: bool,
    detail: Detail,
) -> impl Iterator<Item = ShownFrame<'a>> {
    let &Frame { address, trust } = frame;
    // By default, a runtime's lines and inlined helpers would only split ranks that are alike.
    let in_depth = is_programs || detail == Detail::Full;
    let functions = symbols.location(address).frames();
    let functions = functions.take(if in_depth { usize::MAX } else { 1 });
    functions.enumerate().map(move |(depth, function)| {
        let source = (function.source.as_ref()).filter(|_| in_depth && trust != Trust::Callee);
        let name = function.function.as_deref();
        let is_borrowed = match &function.source {
            Some(source) => source.is_borrowed(),
            None => name.and_then(glue::in_standard_library).is_some(),
        };
        let is_users = symbols.role(address) == ModuleRole::Program && !is_borrowed;
        // With `--line-directives`, Cython's functions have the lines that their author wrote.
        let has_own_line = source.is_some_and(|line| line.path.ends_with(".pyx"));
        let cython = name.filter(|_| has_own_line && detail == Detail::Program);
        let is_call_site =
            is_programs && !matches!(trust, Trust::Registers | Trust::Callee | Trust::Python);
        let needs_offset = source.is_none() && (function.function.is_none() || is_call_site);
        ShownFrame {
            owner: match (is_programs, is_users) {
                (true, true) => FrameOwner::User,
                (true, false) => FrameOwner::Library,
                (false, _) => FrameOwner::Runtime,
            },
            source,
            function: cython.and_then(glue::cython_function).or(name),
            module: (symbols.modules.get(&address.module).map(|m| m.name()))
                .filter(|_| trust != Trust::Python),
            offset: needs_offset.then_some(address.offset),
            inlined: depth > 0,
            trust: match trust {
                Trust::Registers | Trust::Cfi => None,
                Trust::FramePointer => Some(trust).filter(|_| detail == Detail::Full),
                _ => Some(trust),
            },
        }
    })
}

/// Gives each OpenMP region the name of the function in which it stands.
fn name_regions(frames: &mut [ShownFrame]) {
    let mut caller = None;
    for frame in frames.iter_mut().filter(|frame| frame.is_programs()) {
        frame.function = match frame.function.and_then(glue::around_region) {
            Some("") => caller.or(frame.function),
            Some(main @ "MAIN__") => caller.or(Some(main)),
            around => around.or(frame.function),
        };
        caller = frame.function;
    }
}

/// `runpy`, `threading` and test runners come before the user's first line.
fn drop_python_start_up(frames: &mut Vec<ShownFrame>) {
    // What pip puts into `bin` only calls the package.
    if let [first, second, ..] = &mut frames[..]
        && let (true, Some(source)) = (first.is_python(), first.source)
        && source
            .path
            .ends_with(&format!("/bin/{}", source.file_name()))
        && !source.file_name().ends_with(".py")
        && (second.is_python() && second.owner == FrameOwner::Library)
    {
        first.owner = FrameOwner::Library;
    }
    let is_start_up = |frame: &&ShownFrame| frame.is_python() && frame.owner == FrameOwner::Library;
    let length = frames.iter().take_while(is_start_up).count();
    if (frames.get(length))
        .is_some_and(|frame| frame.is_python() && frame.owner == FrameOwner::User)
    {
        frames.drain(..length);
    }
}

/// How many frames come before the program's first function.
fn start_up_length(frames: &[ShownFrame]) -> usize {
    // `_start` is linked into the program, and has no name there once that is stripped.
    let calls_runtime = frames
        .get(1)
        .is_some_and(|f| f.owner == FrameOwner::Runtime);
    let entry = frames.first().filter(|first| first.source.is_none());
    let entry = entry.is_some_and(|first| first.function.map_or(calls_runtime, |n| n == "_start"));
    let is_runtime = |frame: &&ShownFrame| frame.owner == FrameOwner::Runtime;
    let skipped = usize::from(entry);
    let native = skipped + frames[skipped..].iter().take_while(is_runtime).count();

    // Rust's `main` and C++'s threads get there through their standard libraries.
    let is_shim = |frame: &&ShownFrame| match frame.source {
        Some(source) => source.is_borrowed() && !frame.is_python(),
        None => frame.function == Some("main"),
    };
    let language = native + frames[native..].iter().take_while(is_shim).count();
    let is_users_line =
        |frame: &ShownFrame| frame.owner == FrameOwner::User && frame.source.is_some();
    let has_shims = frames[native..language].iter().any(|f| f.source.is_some());
    match frames.get(language) {
        Some(frame) if has_shims && is_users_line(frame) => language,
        _ if native < frames.len() => native,
        _ => 0,
    }
}

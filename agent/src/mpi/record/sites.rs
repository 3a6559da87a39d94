//! The places in the program at which recorded calls were made.
//!
//! A site is a return address, or points to a Python line or to a node of a call path.

use std::collections::HashMap;

use whyhang_debuginfo::address_space::{AddressSpace, SymbolScope};
use whyhang_debuginfo::binary::{BinaryAddress, role};
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::{CallPath, CodeAddress, ModuleRole, MpiCall, Trust};
use whyhang_recorder_abi::layout::{MAX_PATH_FRAMES, PATH_SITE, PathNode};
use whyhang_recorder_abi::python::layout::PYTHON_SITE;
use whyhang_target::memory::{Backed, Copies, Memory};

use super::plain::{plain, read_one};

const MAX_TEXT_BYTES: usize = 2 * (4 * 4096 + 1);
/// Most names and paths are shorter than this, together.
const USUAL_TEXT_BYTES: usize = 512;

plain!(PathNode);

/// The innermost line of the user's own code, or else of a library's. None if all that is known
/// is a place in a language binding.
pub fn resolve(
    site: u64,
    space: &AddressSpace,
    wanted: &mut SymbolRequests,
) -> Option<CodeAddress> {
    let nothing = Copies::default();
    let frames = SiteReader::new(space, Backed::new(&nothing, &space.memory)).frames(site, None);
    let shown = || frames.iter().filter(|frame| frame.is_shown());
    let own = shown().find(|frame| frame.role() == ModuleRole::Program);
    Some(own.or(shown().next())?.request(wanted))
}

/// Of a point-to-point call from the executable itself, only the innermost frame is known.
pub fn path(site: u64, space: &AddressSpace, wanted: &mut SymbolRequests) -> CallPath {
    let nothing = Copies::default();
    SiteReader::new(space, Backed::new(&nothing, &space.memory)).path(site, None, wanted)
}

pub enum TracedFrame {
    ReturnAddress(u64),
    Python(ScriptLine),
}

#[derive(Clone)]
pub enum RecordedFrame {
    Native(BinaryAddress, ModuleRole),
    Python(ScriptLine),
}

impl RecordedFrame {
    fn native(place: BinaryAddress) -> Self {
        let role = role::shown(&place.binary.module).role;
        Self::Native(place, role)
    }

    fn role(&self) -> ModuleRole {
        match self {
            Self::Native(_, role) => *role,
            Self::Python(line) => role::of_script(&line.path),
        }
    }

    /// False for the recorder, MPI and its bindings, and the interpreter.
    fn is_shown(&self) -> bool {
        !matches!(self.role(), ModuleRole::Mpi | ModuleRole::Interpreter)
    }

    pub fn request(&self, wanted: &mut SymbolRequests) -> CodeAddress {
        match self {
            Self::Python(line) => wanted.add_line(line.clone()),
            Self::Native(place, _) => {
                wanted.add(place);
                place.address()
            }
        }
    }
}

/// Reads many sites of one rank. What they point to never changes.
pub struct SiteReader<'a, M> {
    space: &'a AddressSpace,
    memory: M,
    recorder: SymbolScope,
    known: HashMap<u64, Option<RecordedFrame>>,
    /// By the return addresses of the caller and of the callee.
    tail_calls: HashMap<(u64, u64), Vec<RecordedFrame>>,
}

impl<'a, M: Memory> SiteReader<'a, M> {
    pub fn new(space: &'a AddressSpace, memory: M) -> Self {
        Self {
            space,
            memory,
            recorder: space.scope(role::is_recorder_file),
            known: HashMap::new(),
            tail_calls: HashMap::new(),
        }
    }

    pub fn path(
        &mut self,
        site: u64,
        call: Option<&MpiCall>,
        wanted: &mut SymbolRequests,
    ) -> CallPath {
        shown_path(self.frames(site, call), wanted)
    }

    /// The same for the frames of a trace, which has the innermost first.
    pub fn traced_path(
        &mut self,
        frames: impl Iterator<Item = TracedFrame>,
        call: Option<&MpiCall>,
        wanted: &mut SymbolRequests,
    ) -> CallPath {
        let frames = Vec::from_iter(frames.map(|frame| match frame {
            TracedFrame::ReturnAddress(address) => (address, self.native_frame(address, None)),
            TracedFrame::Python(line) => (0, Some(RecordedFrame::Python(line))),
        }));
        shown_path(self.with_tail_calls(frames, call), wanted)
    }

    /// Innermost first, with those of bindings, and those that tail calls took off the stack.
    pub fn frames(&mut self, site: u64, call: Option<&MpiCall>) -> Vec<RecordedFrame> {
        let recorded = self.recorded(site).into_iter();
        let frames =
            Vec::from_iter(recorded.map(|(site, offset)| (site, self.frame(site, offset))));
        self.with_tail_calls(frames, call)
    }

    /// Each native frame comes with its return address.
    fn with_tail_calls(
        &mut self,
        recorded: Vec<(u64, Option<RecordedFrame>)>,
        call: Option<&MpiCall>,
    ) -> Vec<RecordedFrame> {
        // If the call is not known, a jump to any of the recorder's stubs may have made it.
        let stub = self
            .recorder
            .symbol(call.map_or("PMPI_Init", MpiCall::name));
        let mut callee = stub.map(|start| start.wrapping_add(1));
        let mut frames = Vec::new();
        for (site, frame) in recorded {
            let caller = matches!(frame, Some(RecordedFrame::Native(..))).then_some(site);
            if let Some(pair) = caller.zip(callee) {
                frames.extend(self.tail_calls(pair));
            }
            frames.extend(frame);
            callee = caller;
        }
        frames
    }

    /// The return addresses and Python lines, innermost first, with their offsets in their files.
    fn recorded(&self, site: u64) -> Vec<(u64, Option<u64>)> {
        let (mut frames, mut pending) = (Vec::new(), vec![site]);
        // Native frames, Python's, and the node that joins them.
        for _ in 0..=2 * MAX_PATH_FRAMES {
            let Some(site) = pending.pop() else { break };
            if site & PATH_SITE == 0 {
                frames.push((site, None));
            } else if let Some(node) = read_one::<PathNode>(&self.memory, site & !PATH_SITE) {
                pending.extend(Some(node.callers).filter(|&callers| callers != 0));
                match node.frame & PATH_SITE {
                    0 => frames.push((node.frame, Some(node.offset))),
                    _ => pending.push(node.frame),
                }
            }
        }
        frames
    }

    /// Only those whose jump is known. The start of a function is no line of a call.
    fn tail_calls(&mut self, (caller, callee): (u64, u64)) -> Vec<RecordedFrame> {
        let find = || {
            let frames = self.space.tail_calls_between(caller, callee).into_iter();
            let known = frames.filter(|frame| frame.trust == Trust::TailCall);
            Vec::from_iter(
                known
                    .filter_map(|frame| frame.place)
                    .map(RecordedFrame::native),
            )
        };
        self.tail_calls
            .entry((caller, callee))
            .or_insert_with(find)
            .clone()
    }

    fn frame(&mut self, site: u64, offset: Option<u64>) -> Option<RecordedFrame> {
        if let Some(known) = self.known.get(&site) {
            return known.clone();
        }
        let frame = match site & PYTHON_SITE {
            0 => self.native_frame(site, offset),
            _ => python_line(site & !PYTHON_SITE, &self.memory).map(RecordedFrame::Python),
        };
        self.known.entry(site).or_insert(frame).clone()
    }

    fn native_frame(&self, return_address: u64, offset: Option<u64>) -> Option<RecordedFrame> {
        let place = self.space.place(return_address.checked_sub(1)?)?;
        // Else its library has been unloaded, and another has taken its place.
        (offset.is_none_or(|offset| offset.wrapping_sub(1) == place.offset)).then_some(())?;
        Some(RecordedFrame::native(place))
    }
}

/// Of frames that have the innermost first.
fn shown_path(frames: Vec<RecordedFrame>, wanted: &mut SymbolRequests) -> CallPath {
    let shown = (frames.into_iter().rev().filter(RecordedFrame::is_shown))
        .skip_while(|frame| frame.role() == ModuleRole::Runtime);
    CallPath(shown.map(|frame| frame.request(wanted)).collect())
}

fn python_line(address: u64, memory: &impl Memory) -> Option<ScriptLine> {
    let is_whole = |bytes: &Vec<u8>| bytes.iter().skip(4).filter(|&&byte| byte == 0).count() > 1;
    let mut attempts = [USUAL_TEXT_BYTES, MAX_TEXT_BYTES].into_iter();
    let bytes =
        attempts.find_map(|length| Some(memory.bytes(address, 4 + length)).filter(is_whole))?;
    let (&number, texts) = bytes.split_first_chunk()?;
    let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    Some(ScriptLine {
        function: texts.next()?.into(),
        path: texts.next()?.into(),
        number: u32::from_le_bytes(number),
        first: None,
        home: None,
    })
}

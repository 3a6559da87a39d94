//! From symbolic values to numbers, by the registers and memory of one thread.

mod numbers;
mod routes;

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::cfi::SavedRegister;
use whyhang_debuginfo::unwind::{Frame, Stack};
use whyhang_model::{ModuleRole, Trust};
use whyhang_target::memory::Memory;

pub use self::numbers::{Sources, agreed};
pub use self::routes::{Target, is_profiling_name};
use crate::analysis::{Code, Function, Point, Root, Site};

/// Of values looked up and calls followed, for one thread. A call takes some hundreds.
const MAX_STEPS: u32 = 20_000;

/// One sample of one thread.
pub struct ThreadView<'a, M> {
    pub space: &'a AddressSpace,
    pub stack: &'a Stack,
    /// As it was when the stack was copied, as far as that was kept.
    pub memory: &'a M,
    pub thread_pointer: Option<u64>,
}

pub struct Reader<'a, M> {
    pub view: &'a ThreadView<'a, M>,
    code: &'a Code,
    /// Innermost first. These have registers, and were found by rules and not by a search.
    pub frames: Vec<&'a Frame>,
    /// Whether the code of the MPI library, and of those below it, may be decoded.
    may_read_library: bool,
    activations: Vec<OnceCell<Option<Rc<Activation>>>>,
    steps: Cell<u32>,
    /// How many searches for the target of a call are under way, one within the other.
    open_targets: Cell<u32>,
    /// What has been read of memory that may have changed since the call began.
    pub shared_reads: RefCell<Vec<Range<u64>>>,
}

/// One run of a function, at the point where it has called or jumped to the next.
pub struct Activation {
    function: Arc<Function>,
    bias: u64,
    point: Point,
    position: Position,
    site: OnceCell<Option<Arc<Site>>>,
    target: OnceCell<Option<Target>>,
}

enum Position {
    /// An index into [`Reader::frames`].
    Frame(usize),
    /// It has left the stack by a tail call.
    CalledBy(Rc<Activation>),
}

pub fn is_in_library(place: &BinaryAddress) -> bool {
    let role = place.binary.module.role;
    matches!(role, ModuleRole::Mpi | ModuleRole::Runtime)
}

impl Activation {
    fn new(function: Arc<Function>, bias: u64, point: Point, position: Position) -> Rc<Self> {
        Rc::new(Self {
            function,
            bias,
            point,
            position,
            site: OnceCell::new(),
            target: OnceCell::new(),
        })
    }

    /// The index of the frame that its call has become.
    pub fn inner_frame(&self) -> Option<usize> {
        match &self.position {
            Position::Frame(index) => index.checked_sub(1),
            Position::CalledBy(caller) => caller.inner_frame(),
        }
    }
}

impl<'a, M: Memory> Reader<'a, M> {
    pub fn new(view: &'a ThreadView<'a, M>, code: &'a Code, may_read_library: bool) -> Self {
        let frames = (view.stack.frames.iter()).take_while(|frame| frame.trust != Trust::Scan);
        let frames = Vec::from_iter(frames.filter(|frame| frame.registers.sp() != 0));
        Self {
            view,
            code,
            activations: frames.iter().map(|_| OnceCell::new()).collect(),
            frames,
            may_read_library,
            steps: Cell::new(MAX_STEPS),
            open_targets: Cell::new(0),
            shared_reads: RefCell::default(),
        }
    }

    fn step(&self) -> Option<()> {
        self.steps.set(self.steps.get().checked_sub(1)?);
        Some(())
    }

    /// All decoding of functions goes through here, so that a closed library stays unread.
    fn function(&self, entry: &BinaryAddress) -> Option<Arc<Function>> {
        // A core may name a file for another processor than its own.
        let architecture = self.frames.first()?.registers.architecture();
        (self.may_decode(entry) && entry.binary.elf.architecture() == architecture).then_some(())?;
        self.code.function(&entry.binary, entry.offset)
    }

    fn may_decode(&self, place: &BinaryAddress) -> bool {
        self.may_read_library || !is_in_library(place)
    }

    pub fn activation(&self, index: usize) -> Option<Rc<Activation>> {
        let new = || {
            let (frame, place) = (self.frames[index], self.frames[index].place.as_ref()?);
            let image = self.code.image(&place.binary);
            let start = image.part_at(place.offset)?.start;
            let function = match image.is_entry(start) {
                true => self.function(&BinaryAddress {
                    binary: Arc::clone(&place.binary),
                    offset: start,
                })?,
                false => self.owner_of_cold_part(index)?,
            };
            self.activation_in(function, index, frame.address.wrapping_sub(place.offset))
        };
        self.activations.get(index)?.get_or_init(new).clone()
    }

    /// The frame at `index`, if that is in `function`.
    fn activation_in(
        &self,
        function: Arc<Function>,
        index: usize,
        bias: u64,
    ) -> Option<Rc<Activation>> {
        let frame = self.frames.get(index)?;
        let address = frame.address.wrapping_sub(bias);
        let point = match frame.interrupted {
            true => function
                .contains(address)
                .then_some(Point::Instruction(address))?,
            false => {
                let end = address.checked_add(1)?;
                function.call_before(end).map(|_| Point::Call(end))?
            }
        };
        Some(Activation::new(
            function,
            bias,
            point,
            Position::Frame(index),
        ))
    }

    /// None unless the analysis agrees with the unwind rules on where the frame lies.
    fn site<'s>(&self, activation: &'s Activation) -> Option<&'s Site> {
        let new = || {
            let site = activation.function.site(activation.point)?;
            let stack = site.state.stack_pointer();
            if let (&Position::Frame(index), Root::Frame) = (&activation.position, stack.root) {
                let frame = self.frames[index];
                let size = site
                    .state
                    .convention
                    .return_address_bytes
                    .wrapping_sub(stack.offset);
                let expected = frame.registers.sp().wrapping_add_signed(size);
                (frame.cfa(self.view.memory)? == expected).then_some(())?;
            }
            Some(site)
        };
        activation.site.get_or_init(new).as_deref()
    }

    /// Where the stack has the address to which the call of the frame at `index` returns.
    pub fn return_address_slot(&self, index: usize) -> Option<u64> {
        let registers = &self.frames.get(index)?.registers;
        let Some(link) = registers.architecture().link_register() else {
            return Some(registers.sp().wrapping_sub(8));
        };
        match self.frames[index.checked_sub(1)?].saved(link, self.view.memory) {
            SavedRegister::At(slot) => Some(slot),
            SavedRegister::Untouched | SavedRegister::Lost => None,
        }
    }

    /// Whether the address lies among the constants of a binary that is on the stack.
    pub fn is_read_only(&self, address: u64) -> bool {
        let mut last = None;
        self.frames.iter().any(|frame| {
            (frame.place.as_ref()).is_some_and(|place| {
                let link_time = address.wrapping_sub(frame.address.wrapping_sub(place.offset));
                last.replace(place.binary.id) != Some(place.binary.id)
                    && !is_in_library(place)
                    && self.code.image(&place.binary).is_read_only(link_time)
            })
        })
    }

    /// Whether the program's code on this stack could have had a thread that has ended by now.
    pub fn may_start_threads(&self) -> bool {
        let mut places = self.frames.iter().flat_map(|frame| &frame.place);
        places.any(|place| {
            place.binary.module.role == ModuleRole::Program
                && self.code.image(&place.binary).starts_threads()
        })
    }
}

//! The facts that amd-dbgapi gives, by their numbers in its header.

use std::marker::PhantomData;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum HandleKind {
    Agent,
    Architecture,
    CodeObject,
    Dispatch,
    Event,
    Process,
    Queue,
    Wave,
}

/// Only this module makes them, so `T` is what the library writes.
pub struct Query<T>(HandleKind, u32, PhantomData<T>);

/// A C string that the caller frees.
pub struct Text;

/// Bytes that the caller frees.
pub struct Block;

impl<T> Query<T> {
    pub fn parts(self) -> (HandleKind, u32) {
        (self.0, self.1)
    }
}

/// The answer to `AGENT_STATE` for a GPU whose waves can be read.
pub const AGENT_SUPPORTED: u32 = 1;
/// Answers to `WAVE_STATE` and `EVENT_RUNTIME_STATE`.
pub const WAVE_STOPPED: u32 = 3;
pub const RUNTIME_RESTRICTED: u32 = 3;

pub const WAVE_STOP_EVENT: u32 = 1;
/// A wave has ended or been stopped during a single step.
pub const STEP_ENDED_EVENT: u32 = 2;
pub const CODE_EVENT: u32 = 3;
pub const RUNTIME_EVENT: u32 = 5;

macro_rules! queries {
    ($($name:ident: $type:ty = $kind:ident $number:literal;)*) => {
        $(pub const $name: Query<$type> = Query(HandleKind::$kind, $number, PhantomData);)*
    };
}

queries! {
    AGENT_NAME: Text = Agent 2;
    AGENT_ARCHITECTURE: u64 = Agent 3;
    AGENT_STATE: u32 = Agent 4;
    AGENT_PCI_DOMAIN: u16 = Agent 5;
    AGENT_PCI_SLOT: u16 = Agent 6;
    AGENT_CORES: u64 = Agent 9;
    AGENT_WAVES_PER_CORE: u64 = Agent 10;
    AGENT_OS_ID: u64 = Agent 11;
    ARCHITECTURE_NAME: Text = Architecture 1;
    ARCHITECTURE_TRAP_SIZE: u64 = Architecture 5;
    ARCHITECTURE_TRAP: Block = Architecture 6;
    ARCHITECTURE_PC_ADJUST: u64 = Architecture 7;
    ARCHITECTURE_PC_REGISTER: u64 = Architecture 8;
    CODE_OBJECT_URI: Text = CodeObject 2;
    CODE_OBJECT_ADDRESS: u64 = CodeObject 3;
    DISPATCH_QUEUE: u64 = Dispatch 1;
    DISPATCH_AGENT: u64 = Dispatch 2;
    DISPATCH_PACKET: u64 = Dispatch 5;
    DISPATCH_BARRIER: u32 = Dispatch 6;
    DISPATCH_ACQUIRE: u32 = Dispatch 7;
    DISPATCH_RELEASE: u32 = Dispatch 8;
    DISPATCH_WORKGROUP: [u16; 3] = Dispatch 10;
    DISPATCH_GRID: [u32; 3] = Dispatch 11;
    DISPATCH_ENTRY: u64 = Dispatch 16;
    EVENT_WAVE: u64 = Event 3;
    EVENT_RUNTIME_STATE: u32 = Event 6;
    PROCESS_NOTIFIER: u32 = Process 1;
    QUEUE_AGENT: u64 = Queue 1;
    QUEUE_TYPE: u32 = Queue 4;
    QUEUE_ADDRESS: u64 = Queue 7;
    QUEUE_SIZE: u64 = Queue 8;
    QUEUE_OS_ID: u64 = Queue 9;
    WAVE_STATE: u32 = Wave 1;
    WAVE_STOP_REASON: u32 = Wave 2;
    WAVE_DISPATCH: u64 = Wave 5;
    WAVE_QUEUE: u64 = Wave 6;
    WAVE_AGENT: u64 = Wave 7;
    WAVE_ARCHITECTURE: u64 = Wave 9;
    WAVE_PC: u64 = Wave 10;
    WAVE_EXEC_MASK: u64 = Wave 11;
    WAVE_WORKGROUP: [u32; 3] = Wave 12;
    WAVE_NUMBER: u32 = Wave 13;
    WAVE_LANES: u64 = Wave 14;
}

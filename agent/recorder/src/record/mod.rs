//! The record that agents read: a header, a slot for each thread, and the tables that threads
//! share.

mod counts;
mod header;
mod histories;
mod lock;
mod members;
mod paths;
mod persistent;
mod pickling;
mod reductions;
mod requests;
mod settings;
mod stacks;
mod state;
mod threads;

pub use header::{
    address, allow_threads, has_flag, has_threads, identify, is_rank, lower_flag, note_failure,
    note_timer, raise_flag, rank_and_size, runtime_signals,
};
pub use lock::holds_lock;
pub use members::{MemberList, Members};
pub use paths::PathId;
pub use settings::{Settings, addresses, begin, is_data, settings};
pub use state::{SharedState, note_callback, with_state};
pub use threads::ThreadSlot;

//! Sampling the ranks of this host: their stacks, whether they move, and what they wait for.
//!
//! A [`SampleSeries`] has a [`RankSampler`] for each rank, and takes them all through these steps:
//!
//! 1. **Sample** (`round`), several times. All ranks are stopped together for as long as it takes
//!    to copy their registers and stacks (`rank::copy`). When they run again, each copy is unwound
//!    and reduced to a `thread::ThreadSample`.
//! 2. **Read progress** (`progress`), after an early sample and the last one, from the recorder or
//!    from MPI itself.
//! 3. **Collect doubts** (`doubts`): whatever may end a wait from outside MPI. Then read the record.
//! 4. **Compare** the samples of each thread, to tell how it moves (`progress::motion`) and what
//!    it waits for (`waits`).
//! 5. **Send** the parts of the snapshot (`parts`): stacks and states, then queues, then lines.
//!
//! A rank that cannot move, as in a core, is sampled once and has no progress and no doubts to read.

mod decisions;
mod doubts;
pub mod earlier_failures;
mod outside_waits;
mod parts;
mod progress;
mod rank;
pub mod repetitions;
mod round;
mod series;
mod thread;
mod waits;

pub use decisions::DecisionRequest;
pub use parts::{decide, send_snapshot};
pub use rank::{CopyPlan, RankSampler};
pub use round::RankAccess;
pub use series::{SampleSeries, sample};
pub use thread::{StackDefect, main_thread_waits};

//! The parts that debug one traced rank. Each has one job, and is handed the others that it needs.
//! The agent puts them together, and calls them all on the one thread that traces the rank.
//!
//! | Part | Its job |
//! |---|---|
//! | [`program::RankProgram`] | the code that the rank has loaded |
//! | [`control::RunControl`] | its threads, and which of them run |
//! | [`control::code_patches::CodePatches`] | the breakpoint instructions in its memory |
//! | [`control::handover::Handover`] | lending it to another debugger, and detaching |
//! | [`breakpoints::Breakpoints`] | breakpoints and watchpoints, with their conditions |
//! | [`stepping::StepPlan`] | the step in progress |
//! | [`scripts::ScriptPlaces`] | places in its Python code |
//! | [`selection::Selection`] | the selected thread and frame |
//! | [`waves::Waves`] | the waves on its GPUs |

pub mod breakpoints;
pub mod control;
pub mod frames;
pub mod invalid_operations;
pub mod pending_stop;
pub mod program;
pub mod scripts;
pub mod selection;
pub mod source;
pub mod stepping;
pub mod waves;

//! The report's formats.

pub mod answers;
pub mod diff;
pub mod dot;
mod evidence;
pub mod folded;
mod gpu_answers;
mod hosts;
pub mod html;
pub mod json;
mod json_messages;
mod merged;
mod messages;
mod outline;
mod page;
mod parts;
pub mod text;
mod waves;

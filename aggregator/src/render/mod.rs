//! The report's formats.

pub mod answers;
mod evidence;
mod hosts;
pub mod json;
mod json_messages;
mod messages;
mod outline;
mod page;
mod parts;
pub mod text;
mod waves;

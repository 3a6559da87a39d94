//! The report's formats.

mod evidence;
mod hosts;
pub mod json;
mod json_messages;
mod messages;
mod outline;
mod page;
pub mod text;
mod waves;

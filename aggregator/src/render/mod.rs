//! The report's formats.

mod evidence;
pub mod json;
mod json_messages;
mod messages;
mod outline;
mod page;
pub mod text;

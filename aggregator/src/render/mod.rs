//! The report's formats.

mod evidence;
pub mod json;
mod outline;
mod page;
pub mod text;

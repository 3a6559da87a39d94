//! Reaching a job's hosts, and collecting from, supervising or debugging its ranks.
//!
//! Nothing here parses a command line or prints. A front end passes plain options, and hears back
//! through return values and [`session::Sink`].

mod connections;
pub mod hosts;
pub mod process;
pub mod schedulers;
pub mod session;

pub use connections::serve_relay;

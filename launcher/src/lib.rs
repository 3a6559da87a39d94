//! Collecting from, supervising or debugging a job's ranks.
//!
//! Nothing here parses a command line or prints. A front end passes plain options, and hears back
//! through return values and [`session::Sink`].

pub mod session;

//! The agents of all hosts, and the links to them.

mod call_back;
mod child;
mod clock;
mod connect;
mod daemons;
mod failure;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod launch_method;
mod links;
mod mpirun;
mod other_processor;
mod piped;
mod pool;
mod program;
mod system;
#[cfg(test)]
mod tests;
mod transport;

pub use self::daemons::find_daemon_program;
pub use self::failure::HostFailure;
pub use self::launch_method::LaunchMethod;
pub use self::links::serve_relay;
pub use self::mpirun::Mpirun;
pub use self::pool::AgentPool;
pub use self::transport::AgentId;

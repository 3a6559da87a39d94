//! Python's source text, parsed as far as its flow of control and its conditions need.
//!
//! Bytecode changes with every release. Logical lines and their indentation do not.

pub mod expression;
pub mod guards;
pub mod scopes;
pub mod statements;
pub mod tokens;

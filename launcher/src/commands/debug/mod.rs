//! `whyhang debug`.

pub mod options;

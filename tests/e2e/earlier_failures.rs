//! Ranks that have failed, and hang on their way out.

//! Loops that go round for ever.

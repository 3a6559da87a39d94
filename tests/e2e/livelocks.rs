//! Loops that go round for ever, and healthy ones.

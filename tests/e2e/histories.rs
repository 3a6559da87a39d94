//! What the recorder remembers of collective calls.

//! The first collective call in which ranks differ.

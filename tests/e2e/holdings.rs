//! What a culprit still holds.

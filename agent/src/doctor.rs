//! What `whyhang doctor` tries on this machine.

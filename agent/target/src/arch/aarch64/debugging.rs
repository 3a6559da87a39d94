//! What a debugger needs of the processor.

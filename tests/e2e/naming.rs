//! Functions, files and processes, named as the user would name them.

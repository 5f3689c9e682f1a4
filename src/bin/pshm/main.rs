//! The `pshm` command.

fn main() {}

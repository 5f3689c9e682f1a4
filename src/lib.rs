//! Shared-memory messaging between the processes of one Linux machine.

//! The functions of `pshm.h`.

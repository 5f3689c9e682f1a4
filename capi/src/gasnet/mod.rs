//! The functions behind `gasnet.h`.

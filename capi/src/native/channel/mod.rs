//! Topics, work queues and services. Their ends all carry bytes here, and the channel checks those against its types.

mod answers;
mod call;
pub(super) mod end;
mod gpu;
mod loan;
mod opaque;
mod options;
mod receiving;
mod sample;
mod sending;
mod waiting;

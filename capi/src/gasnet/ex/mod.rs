//! What only GASNet-EX has. As on GASNet's smp conduit, a process has one client, with one endpoint.

mod client;
mod collectives;
mod events;
mod operators;
mod prepared;
mod scattered;
mod segments;
mod teams;

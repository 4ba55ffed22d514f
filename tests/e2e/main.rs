//! Black-box tests: the real binary against real processes and loopback sockets.
//!
//! They share one test binary, because linking is most of what a test binary costs.

mod architecture;
mod cli;
mod config;
mod harness;
mod hook;
mod lookup;
mod net;
mod protocol;
mod replay;
mod runtime;
mod secrets;
mod session;
mod support;
mod tap;
mod tui;

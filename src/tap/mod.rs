//! A proxy between the user's own client and its server.
//!
//! A plain tap records each byte and forwards it, and decodes nothing until someone asks. A guard
//! takes writes out of that stream and gives them to the runtime, which sends them over the client's
//! own link. Like the runtime, a tap must never decide by itself to send something again.
//!
//! `stdio` and `http` are the transports. Both use `guard` for writes and `faults` for fault injection.
//! `bridge` serves a client on stdio, and is itself a client of the proxy in `http`.

#![allow(clippy::redundant_closure, reason = "a variant's constructor is not general over its lifetime")]

mod ambiguous_requests;
mod bridge;
mod cancellation;
mod classify;
mod error;
pub mod faults;
mod guard;
mod http;
mod pending;
mod prior_calls;
mod question_id;
mod reply;
mod session;
mod setup;
mod stdio;
mod warnings;

#[cfg(test)]
mod sim;

pub use bridge::{HttpTransportKind, serve_bridge};
pub use http::serve_http;
pub use setup::Options;
pub use stdio::serve_stdio;

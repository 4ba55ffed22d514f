//! Injects faults between a client and its tap, so that a guard meets them as it would real ones.
//!
//! The [`Injector`] picks the requests, and an [`Injection`] records each step before the client can
//! observe it. What a fault does to the bytes is up to each transport: `stdio::faults` and `http::faults`.

mod injection;
mod injector;
mod rule;

pub(super) use injection::{Injection, track_target};
pub(super) use injector::{Injector, Transport, check, decode_lenient};
pub(super) use rule::error_response;
pub use rule::{Failure, Kind, Rule};

//! A private home to run the binary in, and a scripted server that knows what really ran.

mod a2a_peer;
mod client;
mod cloud;
mod home;
mod issuer;
mod model;
mod server;
mod turn;

use std::time::{Duration, Instant};

pub use a2a_peer::{A2aPeer, Dialect, PeerRequest, message, output};
pub use client::{Client, RETRY_GAP, guard_outcome};
pub use cloud::jwt;
pub use home::{BINARY, Home, Run, Running, verdict};
pub use issuer::{Issuer, MARK, browse};
pub use model::{Api, Model, ModelRequest, ToolCall};
pub use server::{Arrival, Generation, Server, Transport};
pub use turn::Turn;

/// Only a test that is about to fail waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// The rule that finds a charge on the standard server.
pub const VERIFY: &str = r#"verify = { tool = "lookup", args = { order = "{{args.order}}" }, found = "$.charges[*]" }"#;

/// Polls until `probe` gives something. Tests wait for events with this, and never for a time.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

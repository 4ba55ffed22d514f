//! MCP, against scripted servers.

pub mod elicitation;
pub mod findings;
pub mod handshake;
pub mod http_failures;
pub mod resources;
pub mod sdk;
pub mod stdio_failures;
pub mod tasks;
pub mod transports;

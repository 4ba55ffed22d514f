//! The MCP client.

pub mod answers;
pub mod handshake;
pub mod http;
pub mod link;
pub mod resources;
pub mod tasks;
pub mod verify;

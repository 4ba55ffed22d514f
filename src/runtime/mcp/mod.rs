//! The MCP client: links to a server, the handshake, and [`driver::McpDriver`], which drives calls over them.

mod answers;
pub mod client;
pub mod driver;
pub mod handshake;
pub mod http;
pub mod link;
pub mod link_pool;
pub mod own_ids;
pub mod resources;
pub mod rivals;
mod single_flight;
mod tasks;
pub mod verify;

//! One peer within a session, and the caller in whose name it is reached.

pub mod acceptance;
pub mod caller;
pub mod connection;
pub mod environment;
pub mod session_header;
mod single_flight;

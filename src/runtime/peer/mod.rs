//! One peer within a session, and the caller in whose name it is reached.

pub mod caller;
pub mod connection;
pub mod environment;

pub mod subject;

//! Recordings on disk, and what is read from them.

pub mod agents;
pub mod catalog;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod durability;
pub mod import;
pub mod index;
pub mod limits;
pub mod prune;
pub mod related;
pub mod retention;
pub mod stats;
pub mod storage;
pub mod traces;
pub mod unreadable;

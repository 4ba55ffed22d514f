//! Writes a session's records, with secrets masked and withheld content hashed.

mod call_waiters;
mod fingerprint;
pub mod hashing;
pub mod journal_sink;
pub mod masker;
pub mod recorder;
pub mod withheld;

//! What must not reach the disk.

pub mod credentials;
pub mod hashing;
pub mod masking;

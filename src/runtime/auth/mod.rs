//! The credentials that a peer's requests carry, and renewing them.

pub mod cloud;
pub mod credentials;
pub mod error;
pub mod session_header;
pub mod shared_login;
pub mod tokens;

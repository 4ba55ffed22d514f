//! How to reach a peer: its address, its network and its credentials.

pub mod a2a;
pub mod access;
pub mod address;
pub mod cloud;
pub mod hosts;
pub mod oauth;
pub mod revision;
pub mod signatures;

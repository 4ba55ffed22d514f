//! Runs whole sessions through the host: playbooks, a model's loop, and probes of a contract.
//!
//! Each makes its calls under one scope, gives its results as data, and prints nothing.

pub mod agent;
pub mod probe;

//! Runs whole sessions through the runtime: playbooks, an LLM's loop, and probes of a contract.
//!
//! Each makes its calls under one group, gives its results as data, and prints nothing.

mod compensate;
pub mod llm_loop;
pub mod playbook;
pub mod probe;

pub use compensate::{compensate, compensation_of};

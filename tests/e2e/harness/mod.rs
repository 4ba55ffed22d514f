//! Playbooks, probes, breakpoints and the LLM loop.

pub mod breakpoints;
pub mod llm_loop;
pub mod playbook;
pub mod probe;

//! Black-box tests: the real binary against real processes and loopback sockets.
//!
//! They share one test binary, because linking is most of what a test binary costs.

mod support;

mod acp;
mod agent_artifacts;
mod agent_cancel;
mod agent_cards;
mod agent_guard;
mod agent_input;
mod agent_lost;
mod agent_push;
mod agent_signed;
mod agent_streams;
mod agent_tap;
mod breakpoints;
mod callers;
mod cloud_credentials;
mod cloud_recipes;
mod config;
mod credentials;
mod doctor;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod durability;
mod export;
mod export_stream;
mod faults_http;
mod faults_stdio;
mod faults_writes;
mod grpc;
mod handshake;
mod import;
mod injection;
mod keys;
mod limits;
mod login;
mod manual;
mod mcp_findings;
mod mcp_input;
mod mcp_shelves;
mod mcp_tasks;
mod mcp_transports;
mod model;
mod network;
mod operator;
mod playbook;
mod privacy;
mod probe;
mod prune;
mod replay_check;
mod replay_diff;
mod replay_serve;
mod screen;
mod sdk;
mod stats;
mod storage;
mod tap_approvals;
mod tap_guard;
mod tap_holds;
mod tap_http;
mod tap_memory;
mod tap_operator;
mod tap_plain;
mod tap_rivals;
mod usage;
mod wrap;

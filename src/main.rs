//! A terminal debugger for agent harnesses. `docs/architecture.md` maps the modules.

mod a2a;
mod acp;
mod advice;
mod call;
mod cli;
mod config;
mod demo;
mod desktop;
mod harness;
mod host;
mod import;
mod jose;
mod journal;
mod json;
mod mcp;
mod model;
mod oauth;
mod platform;
#[cfg(test)]
mod properties;
mod replay;
mod rpc;
mod schema;
mod secrets;
mod session;
mod tap;
mod text;
mod transport;
mod tui;

fn main() -> std::process::ExitCode {
    cli::main()
}

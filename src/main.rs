//! A terminal debugger for agent harnesses. `docs/architecture.md` maps the modules.

mod cli;
mod config;
mod demo;
mod engine;
mod harness;
mod hook;
mod import;
mod journal;
mod lookup;
mod net;
mod platform;
mod protocol;
mod replay;
mod runtime;
mod secrets;
mod session;
mod shell;
mod tap;
mod tui;
mod util;

#[cfg(test)]
mod properties;

fn main() -> std::process::ExitCode {
    cli::main()
}

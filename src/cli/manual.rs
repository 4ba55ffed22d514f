//! Shell completions and man pages, made from the command line's own definition.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Exit;
use super::args::Cli;

pub fn completions(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "indoubt", &mut script);
    print(&script)
}

/// Prints the main page, or writes one for each command to a directory.
pub fn man(directory: Option<&Path>) -> Result<Exit> {
    let Some(directory) = directory else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        return print(&page);
    };
    let written = std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(Cli::command(), directory));
    written.map(|()| Exit::Done).map_err(|error| anyhow!("cannot write to {}: {error}", directory.display()))
}

fn print(text: &[u8]) -> Result<Exit> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(anyhow!("cannot write to stdout: {error}")),
        _ => Ok(Exit::Done),
    }
}

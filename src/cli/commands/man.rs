//! `man` and `completions`, which are generated from the definition of the command line.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::Command;
use clap_complete::Shell;

use crate::cli::exit::Exit;

pub fn completions(mut cli: Command, shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "indoubt", &mut script);
    print(&script)
}

/// Prints the main page, or writes one for each command to a directory.
pub fn man(cli: Command, directory: Option<&Path>) -> Result<Exit> {
    let Some(directory) = directory else {
        let mut page = Vec::new();
        clap_mangen::Man::new(cli).render(&mut page)?;
        return print(&page);
    };
    let written = std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(cli, directory));
    written.map_err(|error| anyhow!("cannot write to {}: {error}", directory.display()))?;
    Ok(Exit::Done)
}

fn print(text: &[u8]) -> Result<Exit> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(anyhow!("cannot write to stdout: {error}")),
        _ => Ok(Exit::Done),
    }
}

//! Generates docs/reference/commands.md from the definition of the command line, and keeps it current.

use std::fmt::{self, Write};
use std::fs;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};

use super::args::Cli;
use super::help::GROUPS;

const PAGE: &str = "docs/reference/commands.md";
const REDRAW: &str = "REDRAW=1 cargo test command_reference";

fn render(page: &mut String) -> fmt::Result {
    let mut cli = Cli::command();
    cli.build();
    writeln!(page, "# Commands\n\n<!-- Generated from src/cli. `{REDRAW}` rewrites it. -->\n")?;
    writeln!(page, "`indoubt COMMAND --help` prints the same. With no command, `indoubt` opens the TUI.\n")?;
    writeln!(page, "| Group | Commands |\n| --- | --- |")?;
    for (heading, names) in GROUPS {
        let links: Vec<String> = names.iter().map(|name| format!("[{name}](#{name})")).collect();
        writeln!(page, "| {heading} | {} |", links.join(", "))?;
    }
    writeln!(page, "\n## Global options")?;
    write_arguments(page, cli.get_arguments())?;
    for (heading, names) in GROUPS {
        writeln!(page, "\n## {heading}")?;
        for name in names {
            write_command(page, cli.find_subcommand_mut(name).expect(name))?;
        }
    }
    Ok(())
}

fn write_command(page: &mut String, command: &mut Command) -> fmt::Result {
    let usage = command.render_usage().to_string();
    writeln!(page, "\n### {}\n\n{}.", command.get_name(), command.get_about().unwrap_or_default())?;
    writeln!(page, "\n```text\n{usage}")?;
    if let Some(examples) = command.get_after_help() {
        writeln!(page, "\n{examples}")?;
    }
    writeln!(page, "```")?;
    write_arguments(page, command.get_arguments().filter(|argument| !argument.is_global_set()))
}

fn write_arguments<'a>(page: &mut String, arguments: impl Iterator<Item = &'a Arg>) -> fmt::Result {
    let mut arguments: Vec<&Arg> =
        arguments.filter(|argument| !argument.is_hide_set() && argument.get_id() != "help").collect();
    if arguments.is_empty() {
        return Ok(());
    }
    arguments.sort_by_key(|argument| !argument.is_positional());
    writeln!(page, "\n| Argument | Meaning |\n| --- | --- |")?;
    for argument in arguments {
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let name = format!("{short}{argument}").replace('|', "\\|");
        writeln!(page, "| `{name}` | {} |", describe(argument))?;
    }
    Ok(())
}

fn describe(argument: &Arg) -> String {
    let mut text = format!("{}.", argument.get_help().unwrap_or_default());
    if !argument.get_action().takes_values() {
        return text;
    }
    let choices = argument.get_possible_values();
    if !choices.is_empty() && !argument.is_hide_possible_values_set() {
        let names: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
        text += &format!(" One of `{}`.", names.join("`, `"));
    }
    if let [default] = argument.get_default_values() {
        text += &format!(" The default is `{}`.", default.to_string_lossy());
    }
    text
}

#[test]
fn the_command_reference_is_current() {
    let mut generated = String::new();
    render(&mut generated).unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(PAGE);
    if std::env::var_os("REDRAW").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == generated, "{PAGE} is stale. `{REDRAW}` rewrites it.");
}

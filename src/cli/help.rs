//! Groups the subcommands under headings in `indoubt --help`, which clap cannot do by itself.

use std::fmt::Write;

use clap::Command;

/// Every visible subcommand under its heading, with the everyday ones first.
pub const GROUPS: [(&str, &[&str]); 8] = [
    ("Everyday", &["demo", "peers", "tools", "call", "send", "calls", "show", "open"]),
    ("Watch your own client", &["tap", "wrap", "unwrap", "hook", "fault"]),
    ("Settle a call", &["verify", "retry", "resolve", "approve", "deny", "answer", "attach", "cancel", "compensate"]),
    ("Explore a peer", &["card", "resources", "read", "prompts", "prompt", "complete", "login", "logout"]),
    ("Run a harness", &["run", "agent", "probe"]),
    ("Debug a live session", &["break", "pause", "step", "continue"]),
    ("Work with recordings", &["sessions", "stats", "check", "diff", "replay", "serve", "export", "save", "prune"]),
    ("Set up", &["doctor", "trust", "completions", "man", "help"]),
];

/// Replaces the command's single list of subcommands with [`GROUPS`].
pub fn grouped(mut cli: Command) -> Command {
    // Building the command adds its `help` subcommand.
    cli.build();
    let usage = cli.render_usage();
    let mut template = format!("{{about-with-newline}}\n{}\n\n", usage.ansi());
    for (heading, names) in GROUPS {
        let commands = names
            .iter()
            .filter_map(|name| Some(Command::new(name).about(cli.find_subcommand(name)?.get_about()?.clone())));
        // A command of its own for each group lets clap align, wrap and colour the list as usual.
        let mut group = Command::new("group")
            .subcommands(commands)
            .subcommand_help_heading(heading)
            .disable_help_flag(true)
            .disable_help_subcommand(true)
            .max_term_width(100)
            .help_template("{all-args}");
        _ = writeln!(template, "{}", group.render_help().ansi());
    }
    template += "{all-args}{after-help}";
    cli.mut_subcommands(|command| command.hide(true)).help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::args::Cli;

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let mut cli = Cli::command();
        cli.build();
        let mut visible: Vec<&str> =
            cli.get_subcommands().filter(|command| !command.is_hide_set()).map(Command::get_name).collect();
        let mut listed: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        visible.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, visible);
    }

    #[test]
    fn the_help_lists_each_group_once_and_keeps_the_options() {
        let help = grouped(Cli::command()).render_help().to_string();
        for (heading, names) in GROUPS {
            let (_, rest) = help.split_once(&format!("\n{heading}:\n")).expect(heading);
            let list = rest.split("\n\n").next().unwrap();
            for name in names {
                assert!(list.lines().any(|line| line.starts_with(&format!("  {name} "))), "{name} in {help}");
            }
        }
        assert!(!help.contains("Commands:"), "{help}");
        assert!(help.contains("Usage: indoubt [OPTIONS] [COMMAND]"), "{help}");
        assert!(help.contains("--otlp-endpoint"), "{help}");
    }
}

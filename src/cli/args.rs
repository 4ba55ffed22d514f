//! The command line. Scripts depend on every name here, so none is ever changed or removed.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::answers::AnswerArgs;
use super::commands::agent::{self, AgentArgs};
use super::commands::breakpoints::{BreakArgs, LiveSessionArgs, ResumeArgs};
use super::commands::call::CallArgs;
use super::commands::cancel::CancelArgs;
use super::commands::check::CheckArgs;
use super::commands::diff::DiffArgs;
use super::commands::export::ExportArgs;
use super::commands::hook::HookArgs;
use super::commands::login::{AccountArgs, LOGIN_EXAMPLES, LoginArgs};
use super::commands::probe::{self, ProbeArgs};
use super::commands::replay::ReplayArgs;
use super::commands::resources::{CompleteArgs, ListArgs, PromptArgs, ReadArgs};
use super::commands::run::RunArgs;
use super::commands::send::SendArgs;
use super::commands::serve::ServeArgs;
use super::commands::sessions::{PruneArgs, SessionsArgs};
use super::commands::tap::{FAULT_EXAMPLES, FaultArgs, TapArgs};
use super::commands::trust;
use super::commands::verify::{self, VerifyArgs};
use super::commands::wrap::{EditArgs, WrapArgs};
use super::flags::{CallTargetArgs, LimitArgs, RecordedCallArgs};
use super::inputs::InputArgs;
use crate::config::Revision;
use crate::session::Filter;

const AFTER_HELP: &str = "\
Examples:
  indoubt demo                                   see it work, with no set-up
  indoubt call - echo message=hi -- npx -y @modelcontextprotocol/server-everything
  indoubt                                        the TUI: your peers and every live session

A command that makes or settles a call exits with its state:
  0 done   1 failed or canceled   2 bad usage or config   3 in doubt   4 not run   5 needs input";

const CALLS_HELP: &str = "\
A filter is words that must all hold. `a,b` means either, and `-` negates a word:
  state:in_doubt  flag:orphan                             a state, or a flag
  peer:shop  name:charge*  method:tools/*  contract:read  a glob
  id:k3f  key:nightly  session:20261225                   a prefix
  took:>2s  tries:>=2                                     a comparison
  A-17  \"card declined\"                                   text in the call, its answer or its prompt

Examples:
  indoubt calls --filter 'state:in_doubt peer:shop'
  indoubt calls run.jsonl --filter 'name:charge* took:>2s -flag:repeat'";

/// Tells you what is known about every tool call, and never sends a write twice by accident.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Cli {
    /// Use this config file, in place of your own and ./indoubt.toml
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,
    /// Keep the config and the sessions in this directory, as INDOUBT_HOME does
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    pub home: Option<PathBuf>,
    /// Print nothing but JSON Lines on stdout
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// The TUI's theme: dark, light, high-contrast, 16-colour, 16-colour-light, or one of your own
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub theme: Option<String>,
    /// Stream each call to this OpenTelemetry collector, by OTLP/HTTP, such as http://127.0.0.1:4318
    #[arg(long, global = true, value_name = "URL", help_heading = "Global options")]
    pub otlp_endpoint: Option<String>,
    /// Offer servers no MCP revision newer than this one, such as 2025-11-25
    #[arg(long, global = true, value_name = "DATE", help_heading = "Global options")]
    pub revision: Option<Revision>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

// Only the arguments of the command that runs are built, which keeps the others out of a tap's memory.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Play a short story against a built-in flaky shop and courier
    #[command(after_help = "Example:\n  indoubt demo --headless")]
    Demo {
        /// Print the story, and make the operator's decisions too
        #[arg(long)]
        headless: bool,
        /// Keep the recording in this file
        #[arg(long, value_name = "FILE")]
        record: Option<PathBuf>,
    },
    /// Open recordings in the TUI, or pick one of your sessions
    #[command(after_help = "Example:\n  indoubt open recordings/demo.jsonl")]
    Open {
        /// Recordings, other tools' traces, or unique prefixes of sessions' ids
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// List the configured peers, and where each comes from
    #[command(after_help = "Examples:\n  indoubt peers --config team.toml\n  indoubt peers --discover")]
    Peers {
        /// List the servers in your other MCP clients' configs instead. None is started
        #[arg(long)]
        discover: bool,
    },
    /// Put a tap in front of each server in an MCP client's own config, and install a coding agent's hook
    #[command(after_help = "Examples:\n  indoubt wrap claude-code --dry-run\n  indoubt wrap codex --guard\n  \
        indoubt wrap .cursor/mcp.json --guard --approve writes --only shop")]
    Wrap(WrapArgs),
    /// Take the taps and the hook out of a client's config, and keep every other edit
    #[command(after_help = "Examples:\n  indoubt unwrap claude-code\n  indoubt unwrap .cursor/mcp.json --only shop")]
    Unwrap(EditArgs),
    /// List a peer's tools, with the contract that each would be called under
    #[command(after_help = "Examples:\n  indoubt tools shop\n  indoubt tools - -- python server.py")]
    Tools {
        /// A configured name, an http(s) URL, or - with a command after --
        peer: String,
        /// The stdio server to start, when PEER is -
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Call a tool
    #[command(after_help = "Examples:\n  indoubt call shop charge order=A-17 amount=40 --key nightly-A-17\n  \
        indoubt call http://127.0.0.1:8000/mcp lookup '{\"order\": \"A-17\"}' --json\n  \
        indoubt call - add a=1 b=2 -- python server.py")]
    Call(CallArgs),
    /// List a server's resources, and its templates for more
    #[command(after_help = "Example:\n  indoubt resources docs")]
    Resources(ListArgs),
    /// Read a resource
    #[command(after_help = "Examples:\n  indoubt read docs file:///notes/today.md --watch\n  \
        indoubt read shop 'invoice://{order}' order=A-17 --save invoices")]
    Read(ReadArgs),
    /// List a server's prompts
    #[command(after_help = "Example:\n  indoubt prompts docs")]
    Prompts(ListArgs),
    /// Get a prompt, with its arguments filled in
    #[command(after_help = "Example:\n  indoubt prompt docs review file=notes.md")]
    Prompt(PromptArgs),
    /// List the values that a server offers for an argument of a prompt or a template
    #[command(after_help = "Example:\n  indoubt complete docs review file=no")]
    Complete(CompleteArgs),
    /// Answer the question that a server has put to a call
    #[command(
        after_help = "Examples:\n  indoubt answer k3f9\n  indoubt answer k3f9 --answer depot=Oslo --answer rush=true"
    )]
    Answer {
        #[command(flatten)]
        target: CallTargetArgs,
        #[command(flatten)]
        limits: LimitArgs,
        #[command(flatten)]
        answers: AnswerArgs,
    },
    /// Log in to a server with OAuth, in your browser
    #[command(after_help = LOGIN_EXAMPLES)]
    Login(LoginArgs),
    /// Forget a server's tokens
    #[command(after_help = "Example:\n  indoubt logout shop")]
    Logout(AccountArgs),
    /// Show an agent's card: its skills, capabilities and security schemes
    #[command(after_help = "Examples:\n  indoubt card courier\n  indoubt card http://127.0.0.1:9999")]
    Card {
        /// A configured name, or an http(s) URL
        peer: String,
    },
    /// Send a message to an A2A or ACP agent, and wait for its task
    #[command(after_help = "Examples:\n  indoubt send courier 'ship A-17' --budget 10m --save labels\n  \
        indoubt send courier 'to the back door' --task 7f3e91c2\n  \
        indoubt send http://127.0.0.1:9999 'check this' --file invoice.pdf --data '{\"order\": \"A-17\"}'")]
    Send(SendArgs),
    /// Stand between your own agent and its server, to watch its calls or guard its writes
    #[command(after_help = "Examples:\n  indoubt tap --name shop --guard --approve writes -- python server.py\n  \
        indoubt tap --name shop --guard --to https://shop.example/mcp\n  \
        indoubt tap --listen 7701 --to https://shop.example/mcp")]
    Tap(TapArgs),
    /// Switch the faults that a live tap injects, or list them
    #[command(after_help = FAULT_EXAMPLES)]
    Fault(FaultArgs),
    /// Test with real writes whether a tool keeps the contract that it claims
    #[command(after_help = probe::EXAMPLES)]
    Probe(ProbeArgs),
    /// Run a playbook's steps, and compensate them in reverse if one fails
    #[command(after_help = "Examples:\n  indoubt run recordings/order.toml --demo\n  \
        indoubt run nightly.toml --id 2026-12-25 --yes\n  indoubt run nightly.toml --break name:charge")]
    Run(RunArgs),
    /// Undo a call with the call that its `compensate` rule names
    #[command(after_help = "Example:\n  indoubt compensate k3f9")]
    Compensate {
        #[command(flatten)]
        target: CallTargetArgs,
        /// Approve it, if it needs approval
        #[arg(long, short)]
        yes: bool,
    },
    /// Let a model work with your peers' tools, under the guard's rules
    #[command(after_help = agent::EXAMPLES)]
    Agent(AgentArgs),
    /// Set, list or clear the breakpoints of a running playbook, model loop or guard
    #[command(
        after_help = "Examples:\n  indoubt break name:charge\n  indoubt break 'peer:shop state:failed' --result\n  \
        indoubt break --clear --session shop"
    )]
    Break(BreakArgs),
    /// Stop a running playbook, model loop or guard at its next call or result
    #[command(after_help = "Example:\n  indoubt pause")]
    Pause(LiveSessionArgs),
    /// Let a paused call go, and stop at the next call or result
    #[command(after_help = "Examples:\n  indoubt step\n  indoubt step k3f9 --args '{\"order\": \"A-18\"}'")]
    Step(ResumeArgs),
    /// Let paused calls go, as far as the next breakpoint
    #[command(after_help = "Examples:\n  indoubt continue\n  indoubt continue k3f9 --result 'The card was declined.'")]
    Continue(ResumeArgs),
    /// Guard a coding agent's shell commands and untapped servers. The agent runs this around each tool
    #[command(
        after_help = "`indoubt wrap CLIENT --guard` installs it. It reads the agent's JSON on standard input.\n\nExample:\n  indoubt hook claude-code --approve writes"
    )]
    Hook(HookArgs),
    /// List your sessions, oldest first
    #[command(after_help = "Example:\n  indoubt sessions --json | jq -r .path")]
    Sessions(SessionsArgs),
    /// List the calls in some recordings or in all your sessions, oldest first
    #[command(after_help = CALLS_HELP)]
    Calls {
        #[command(flatten)]
        inputs: InputArgs,
        /// Take only the calls that match this filter, such as 'state:in_doubt peer:shop'
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
        filter: Option<Filter>,
        /// Add handshakes and lists
        #[arg(long)]
        all: bool,
    },
    /// Sum up calls for each peer and tool: outcomes, retries, latency and budget used
    #[command(after_help = "Example:\n  indoubt stats run.jsonl --filter 'peer:shop'")]
    Stats {
        #[command(flatten)]
        inputs: InputArgs,
        /// Take only the calls that match this filter, such as 'state:in_doubt peer:shop'
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
        filter: Option<Filter>,
    },
    /// Show one call's story: its attempts, its verdict and what to do next
    #[command(after_help = "Example:\n  indoubt show k3f9")]
    Show {
        #[command(flatten)]
        target: RecordedCallArgs,
        /// Look for the call only in this recording, trace or session
        #[arg(long = "in", value_name = "FILE")]
        file: Option<PathBuf>,
        /// Add its frames, as they were on the wire
        #[arg(long)]
        wire: bool,
    },
    /// Look for a call's effect with its verify rule, or with a read that you choose
    #[command(after_help = verify::EXAMPLES)]
    Verify(VerifyArgs),
    /// Send a call again with the same key, once that is known to be safe
    #[command(after_help = "Example:\n  indoubt retry k3f9")]
    Retry {
        #[command(flatten)]
        target: CallTargetArgs,
        /// Send it even though it may have run: you accept a duplicate
        #[arg(long)]
        force: bool,
        /// Approve it, if it needs approval
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        limits: LimitArgs,
        #[command(flatten)]
        answers: AnswerArgs,
    },
    /// Send a call again with a new key, or a recording's reads to a live peer and compare
    #[command(after_help = "Examples:\n  indoubt replay k3f9 --args '{\"order\": \"A-18\"}'\n  \
        indoubt replay run.jsonl --against staging --ignore updated_at\n  \
        indoubt replay run.jsonl --writes --against - -- python server.py")]
    Replay(ReplayArgs),
    /// Compare two recordings: their calls, tools and cards
    #[command(after_help = "Example:\n  indoubt diff monday.jsonl tuesday.jsonl --ignore '$..items[*].id'")]
    Diff(DiffArgs),
    /// Stand in for a recorded MCP server or A2A agent, and run nothing
    #[command(
        after_help = "Examples:\n  indoubt serve run.jsonl\n  indoubt serve run.jsonl --peer courier --listen 7701"
    )]
    Serve(ServeArgs),
    /// Wait again for a call's task, and do not send the call again
    #[command(after_help = "Example:\n  indoubt attach k3f9")]
    Attach {
        #[command(flatten)]
        target: CallTargetArgs,
        #[command(flatten)]
        limits: LimitArgs,
        #[command(flatten)]
        answers: AnswerArgs,
    },
    /// Save a send's artifacts, or the images, sounds and resources in a result, as files
    #[command(after_help = "Example:\n  indoubt save k3f9 --to labels")]
    Save {
        /// A call's id, or a unique prefix of its id or key
        call: String,
        /// Save them in this directory. No file there is overwritten
        #[arg(long, value_name = "DIR", default_value = ".")]
        to: PathBuf,
        /// Open those files with your desktop's programs
        #[arg(long)]
        open: bool,
    },
    /// Stop waiting for a call, and ask its peer to cancel it
    #[command(
        after_help = "Examples:\n  indoubt cancel k3f9\n  indoubt cancel k3f9 --tree\n  indoubt cancel --orphans"
    )]
    Cancel(CancelArgs),
    /// Approve a held call, which sends it
    #[command(after_help = "Example:\n  indoubt approve k3f9 --args '{\"order\": \"A-09\", \"amount\": 5}'")]
    Approve {
        #[command(flatten)]
        target: RecordedCallArgs,
        /// Send these arguments instead: a JSON object, @file, or - for stdin
        #[arg(long, value_name = "JSON")]
        args: Option<String>,
        /// Approve every other call of its tool too, for the rest of its session
        #[arg(long, conflicts_with = "args")]
        always: bool,
    },
    /// Deny a held call, which is then never sent
    #[command(after_help = "Example:\n  indoubt deny k3f9 --reason 'wrong customer'")]
    Deny {
        #[command(flatten)]
        target: RecordedCallArgs,
        /// Give this reason, which a guard passes on to its agent
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Settle a doubt on your own word that the call ran, or did not
    #[command(after_help = "Example:\n  indoubt resolve k3f9 --not-run")]
    Resolve {
        #[command(flatten)]
        target: RecordedCallArgs,
        /// You have checked that it ran
        #[arg(long, required_unless_present = "not_run")]
        ran: bool,
        /// You have checked that it did not run, and no longer can
        #[arg(long, conflicts_with = "ran")]
        not_run: bool,
    },
    /// Fail if a recording has a duplicate, a write in doubt or an orphan, as a gate for CI
    #[command(after_help = "Examples:\n  indoubt check run.jsonl\n  \
        indoubt check run.jsonl --fail-on duplicate,maybe_duplicate,failed --junit report.xml")]
    Check(CheckArgs),
    /// Write a recording as an OTLP trace, a HAR file, a Markdown report or JSON Lines
    #[command(after_help = "Formats:\n  \
        otlp      An OpenTelemetry trace, which indoubt reads back with the same verdicts\n  \
        har       An HTTP archive, with an entry for each attempt\n  \
        markdown  An incident report\n  \
        jsonl     One call on each line, as `calls --json` prints it\n\n\
        Examples:\n  indoubt export run.jsonl --format otlp --output trace.json\n  \
        indoubt export 20261225-1042 --format markdown --filter peer:shop --mask email")]
    Export(ExportArgs),
    /// Remove old sessions that have nothing left to settle, and keep their keys
    #[command(
        after_help = "Examples:\n  indoubt prune --dry-run\n  indoubt prune --older-than 7d\n  indoubt prune --max-size 2GiB"
    )]
    Prune(PruneArgs),
    /// Test your config, your storage and your peers, and call no tool
    #[command(after_help = "Examples:\n  indoubt doctor\n  indoubt doctor shop --json")]
    Doctor {
        /// Test only these peers
        #[arg(value_name = "PEER")]
        peers: Vec<String>,
    },
    /// Show ./indoubt.toml, and let that exact content set the rules of your taps
    #[command(after_help = "Examples:\n  indoubt trust\n  indoubt trust --dry-run\n  indoubt trust --revoke")]
    Trust(trust::TrustArgs),
    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  indoubt completions zsh | sudo tee /usr/local/share/zsh/site-functions/_indoubt"
    )]
    Completions {
        /// The shell that they are for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(after_help = "Examples:\n  indoubt man | man -l -\n  indoubt man --to ~/.local/share/man/man1")]
    Man {
        /// Write it to this directory, with a page for each command
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
    /// The demo's shop, which the demo starts as a child process
    #[command(hide = true)]
    DemoShop,
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use clap::{CommandFactory, Parser};

    use super::Cli;

    #[test]
    fn every_argument_has_help_and_a_flag_names_its_value_alike_everywhere() {
        let mut cli = Cli::command();
        let mut value_names = HashMap::new();
        cli.build();
        for command in cli.get_subcommands() {
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                let place = format!("{} of {}", argument.get_id(), command.get_name());
                assert!(argument.get_help().is_some(), "{place} has no help");
                // `--to` is a directory to save in, and also where a tap leads.
                if let Some(flag) =
                    argument.get_long().filter(|flag| *flag != "to" && argument.get_action().takes_values())
                {
                    let names = argument.get_value_names();
                    assert_eq!(*value_names.entry(flag).or_insert(names), names, "{place}");
                }
            }
        }
        assert!(value_names.contains_key("budget"));
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let cli = Cli::command();
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<&str> = help.lines().filter(|line| line.starts_with("  indoubt ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());

            for example in examples {
                let words = shlex::split(example.split(" | ").next().unwrap()).unwrap();
                Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }
}

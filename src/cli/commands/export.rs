//! `export`: writes a recording in another format.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::config::parse_pattern;
use crate::replay::export::{self, Format, Mask, Options};
use crate::session::{Filter, Session};
use crate::util::text::plural;

#[derive(Args)]
pub struct ExportArgs {
    /// A recording, another tool's trace, or a unique prefix of a session's id
    file: PathBuf,
    /// What to write: otlp, har, markdown or jsonl
    #[arg(long, hide_possible_values = true)]
    format: Format,
    /// Write to this file, and not to stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take only the calls that match this filter, such as 'state:in_doubt peer:shop'
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<Filter>,
    /// Also mask the values with this name, which may be a glob
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    mask: Vec<String>,
    /// Also mask what this regular expression matches, or its first group if it has one
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    mask_pattern: Vec<String>,
    /// Mask nothing
    #[arg(long, conflicts_with_all = ["mask", "mask_pattern"])]
    no_mask: bool,
}

pub fn export(context: &Context, args: ExportArgs) -> Result<Exit> {
    let out = &context.out;
    let output = args.output.filter(|path| path.as_os_str() != "-");
    if out.is_json && output.is_none() && args.format != Format::Jsonl {
        bail!("--json and this format both want stdout; add --output FILE, or use --format jsonl");
    }
    let mut rules = context.config()?.mask;
    rules.names.extend(args.mask.iter().map(|glob| wildmatch::WildMatch::new_case_insensitive(glob)));
    for pattern in &args.mask_pattern {
        rules.patterns.push(parse_pattern(pattern).map_err(|problem| anyhow!("--mask-pattern: {problem}"))?);
    }
    let mask = if args.no_mask { Mask::off() } else { Mask::new(rules) };
    let options = Options { format: args.format, filter: args.filter.unwrap_or_default(), mask };

    let file = context.locate(&args.file)?;
    let timeline = context.runtime.store.timeline_around(Session::load(&file)?);
    output::warn_of_damage(&timeline.sessions[0]);
    let Some(path) = output else {
        return match export::write(&timeline, &options, output::beside_progress(io::stdout().lock())) {
            // A reader that closes the pipe early, such as `head`, is not an error.
            Err(export::Error::Write(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(Exit::Done),
            written => Ok(written.map(|_| Exit::Done)?),
        };
    };
    if path.canonicalize().is_ok_and(|real| file.canonicalize().is_ok_and(|source| source == real)) {
        return Err(export::Error::Occupied(path).into());
    }
    let calls = export::save(&timeline, &options, &path)?;
    if out.is_json {
        out.json(&serde_json::json!({"path": path.to_string_lossy(), "calls": calls}));
    } else {
        output::note(&format!("Wrote {} to {}", plural(calls, "call"), path.display()));
    }
    Ok(Exit::Done)
}

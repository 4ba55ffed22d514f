//! `sessions --agents`: lists the sessions of the user's coding agents.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, BOLD, DIM, DOUBT, PLAIN};
use crate::engine::Time;
use crate::replay::export::Mask;
use crate::session::agent_sessions::{AgentListing, AgentSessions};
use crate::session::{AgentSummary, Filter, format_local_time};
use crate::util::parallel;
use crate::util::text::{excerpt, truncate};

const PROMPT_WIDTH: usize = 48;

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    agent: &'a str,
    project: &'a str,
    prompt: &'a str,
    started: Option<Timestamp>,
    modified: Timestamp,
    #[serde(flatten)]
    summary: AgentSummary,
    path: std::borrow::Cow<'a, str>,
    bytes: u64,
}

pub fn list(context: &Context, filter: &Filter) -> Result<Exit> {
    let mut sessions = AgentSessions::of_user(&context.runtime.store);
    let mut listings = sessions.scan();
    listings.reverse();
    let mut matches = parallel::map("Searching sessions", &listings, |listing| listing.matches(filter)).into_iter();
    listings.retain(|_| matches.next() == Some(true));
    let unreadable = sessions.summarise(&mut listings).into_iter().map(|error| error.summary());
    for problem in sessions.problems.iter().cloned().chain(unreadable) {
        output::warn(&problem);
    }
    listings.retain(|listing| listing.summary.is_some());
    // People paste keys into prompts, and a list ends up in logs.
    let mask = Mask::new(context.runtime.loader.load()?.mask);
    for listing in &mut listings {
        listing.heading.first_prompt = mask.text(&listing.heading.first_prompt);
    }

    let out = &context.out;
    if out.is_json {
        for AgentListing { found, heading, summary } in &listings {
            out.json(&Row {
                id: &found.id,
                agent: found.agent,
                project: &heading.directory,
                prompt: &heading.first_prompt,
                started: heading.started,
                modified: found.modified,
                summary: summary.unwrap_or_default(),
                path: found.path.to_string_lossy(),
                bytes: found.bytes,
            });
        }
    } else if listings.is_empty() {
        let none = "No session of Claude Code, Codex, Gemini CLI or opencode was found.";
        output::note(if filter.is_empty() { none } else { "No session matches." });
    } else {
        let ids = BTreeSet::from_iter(listings.iter().map(|listing| listing.found.id.as_str()));
        let rows = listings.iter().map(|AgentListing { found, heading, summary }| {
            let project = Path::new(&heading.directory).file_name().unwrap_or_default().to_string_lossy();
            let summary = summary.unwrap_or_default();
            [
                (short_id(&found.id, &ids).to_owned(), BOLD),
                (format_local_time(Time(found.modified.as_microsecond()), "%F %R"), DIM),
                (found.agent.to_owned(), PLAIN),
                (truncate(&project, 24), PLAIN),
                (truncate(&excerpt(&heading.first_prompt), PROMPT_WIDTH), PLAIN),
                (summary.calls.to_string(), PLAIN),
                (summary.status(), DOUBT),
            ]
        });
        out.table(
            ["SESSION", "CHANGED", "AGENT", "PROJECT", "FIRST PROMPT", "CALLS", "FINDINGS"],
            &Vec::from_iter(rows),
        );
        out.stream("");
        output::note("`indoubt open SESSION` shows a conversation, and `indoubt check SESSION` explains its findings.");
    }
    Ok(Exit::Done)
}

/// The start of an id. Ids that begin with their time need more of it to differ.
fn short_id<'a>(id: &'a str, all: &BTreeSet<&str>) -> &'a str {
    let is_unique =
        |start: &&str| all.range(*start..).take_while(|other| other.starts_with(start)).all(|other| *other == id);
    [13, 18].into_iter().filter_map(|len| id.get(..len)).find(is_unique).unwrap_or(id)
}

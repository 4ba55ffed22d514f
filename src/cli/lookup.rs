//! The steps of a lookup that the operator chose, printed for a person or as JSON.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::context::Context;
use super::output::{self, ACCENT, BOLD, DIM, DOUBT, GOOD, Output, PLAIN, paint};
use super::story::headline;
use crate::engine::CallId;
use crate::lookup::{LookupResult, Lookups, Offer, Place, Proposal};
use crate::util::text::{plural, sanitize, sanitize_lines, truncate};
use crate::util::{commands, json};

/// The most reads and places that are printed for a person, and the width of a place where there is no terminal.
const MAX_READS: usize = 12;
const MAX_PLACES: usize = 60;
const DEFAULT_WIDTH: usize = 160;
const MAX_DESCRIPTION_WIDTH: usize = 80;

#[derive(Serialize)]
pub struct LookupReport<'a> {
    id: CallId,
    tool: &'a str,
    arguments: &'a Value,
    problem: Option<&'a str>,
    likeliest: Option<usize>,
    places: Vec<PlaceReport<'a>>,
    truncated: bool,
}

#[derive(Serialize)]
struct PlaceReport<'a> {
    number: usize,
    /// Null for a line of prose.
    path: Option<String>,
    summary: &'a str,
    /// The call's arguments that the place holds.
    arguments: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct RuleReport<'a> {
    toml: String,
    place: usize,
    matches: u32,
    notes: &'a [String],
    /// Null if the rule cannot be saved.
    file: Option<String>,
    saved: bool,
}

impl<'a> LookupReport<'a> {
    pub fn new(result: &'a LookupResult) -> LookupReport<'a> {
        let places = &result.places;
        let place = |(index, place): (usize, &'a Place)| PlaceReport {
            number: index + 1,
            path: places.path(index),
            summary: &place.summary,
            arguments: place.arguments.iter().map(String::as_str).collect(),
        };
        LookupReport {
            id: result.id,
            tool: &result.tool,
            arguments: &result.arguments,
            problem: result.problem.as_deref(),
            likeliest: places.likeliest.map(|index| index + 1),
            places: places.all.iter().enumerate().map(place).collect(),
            truncated: places.is_truncated,
        }
    }
}

impl<'a> RuleReport<'a> {
    pub fn new(proposal: &'a Proposal, place: usize, saved: bool) -> RuleReport<'a> {
        let Proposal { rule, matches, notes, file } = proposal;
        let file = file.as_deref().ok().map(|file| file.display().to_string());
        RuleReport { toml: rule.text(), place: place + 1, matches: *matches, notes, file, saved }
    }
}

pub struct Printer<'a> {
    out: &'a Output,
    call: CallId,
    headline: String,
    is_settled: bool,
    /// The start of a command that goes on with the same call and peer.
    verify: String,
}

impl<'a> Printer<'a> {
    pub fn new(context: &'a Context, lookups: &Lookups<'_>) -> Result<Printer<'a>> {
        let call = lookups.call.call;
        let (headline, is_settled) = context
            .runtime
            .read_call(&lookups.call, |session, call| (headline(session, call), !call.is_unsettled()))?;
        let against = lookups.against.iter().map(|peer| format!(" {}", commands::option("--against", peer)));
        let verify = format!("verify {call}{}", against.collect::<String>());
        Ok(Printer { out: &context.out, call, headline, is_settled, verify })
    }

    pub fn offer(&self, offer: Option<&Offer>) {
        self.out.line(format!("{}\n", self.headline));
        match offer.map(|offer| (offer, offer.reads.first())) {
            Some((offer, Some(likeliest))) => {
                let rows = offer.reads.iter().take(MAX_READS).map(|read| {
                    let about = truncate(read.description.lines().next().unwrap_or_default(), MAX_DESCRIPTION_WIDTH);
                    [(read.tool.clone(), BOLD), (read.describe_arguments(), PLAIN), (about, DIM)]
                });
                self.out.table(["READ", "ARGUMENTS", "DESCRIPTION"], &rows.collect::<Vec<_>>());
                self.remainder(offer.reads.len().saturating_sub(MAX_READS), "more read");
                let missing =
                    likeliest.missing.iter().map(|name| format!(" {}", commands::quote(&format!("{name}=VALUE"))));
                let with = commands::option("--with", &likeliest.tool) + &missing.collect::<String>();
                self.out.line("");
                self.command(&format!("{} {with}", self.verify), "makes that read, and shows its result");
            }
            Some((offer, None)) => self.out.line(format!("{}\n", sanitize_lines(&offer.advice()))),
            None => {}
        }
        self.resolve();
    }

    pub fn result(&self, result: &LookupResult) {
        self.out.line(&self.headline);
        let arguments = json::brief(&result.arguments.to_string(), &[]);
        let read = format!("{} {}", paint(BOLD, truncate(&result.tool, 60)), truncate(&arguments, 200));
        self.out.line(format!("{}  {}\n", read.trim_end(), paint(DIM, format!("call {}", result.id))));
        if let Some(problem) = &result.problem {
            self.out.line(format!("Nothing to point at: {}\n", sanitize(problem)));
            return self.resolve();
        }

        let places = &result.places;
        let visible = places.visible(&places.initially_open());
        let center = visible.iter().position(|index| Some(*index) == places.likeliest).unwrap_or(0);
        let start = center.saturating_sub(MAX_PLACES / 2).min(visible.len().saturating_sub(MAX_PLACES));
        self.remainder(start, "earlier place");
        for &index in visible.iter().skip(start).take(MAX_PLACES) {
            self.place(result, index, places.likeliest == Some(index));
        }
        self.remainder(visible.len().saturating_sub(start + MAX_PLACES), "more place");
        self.out.line(format!(
            "\n{}\n",
            result.describe_likeliest(&format!("Place {}", places.likeliest.unwrap_or(0) + 1))
        ));
        let number = places.likeliest.map_or("N".into(), |index| (index + 1).to_string());
        self.command(&format!("{} --effect {number}", self.verify), "derives a rule, if that is its effect");
        self.resolve();
    }

    pub fn proposal(&self, result: &LookupResult, place: usize, proposal: &Proposal) {
        self.place(result, place, true);
        self.out.line(format!("\n{}\n", sanitize_lines(proposal.rule.text().trim_end())));
        self.out.line("The rule was tried on this result, and matches that place.");
        for note in &proposal.notes {
            self.out.line(paint(DOUBT, sanitize(note)));
        }
        self.out.line("");
    }

    pub fn how_to_save(&self, place: usize, proposal: &Proposal) {
        match &proposal.file {
            Ok(file) => {
                let resolves = if self.is_settled { "" } else { "marks the call as having run, and " };
                let effect = format!("{resolves}saves the rule in {}", display(file));
                self.command(&format!("{} --effect {} --save", self.verify, place + 1), &effect);
            }
            Err(_) => self.resolve(),
        }
    }

    pub fn saved(&self, proposal: &Proposal) {
        if let Ok(file) = &proposal.file {
            self.out.line(format!("Saved in {}.", display(file)));
        }
        self.out.line(&self.headline);
    }

    fn place(&self, result: &LookupResult, index: usize, is_marked: bool) {
        let place = &result.places.all[index];
        let width = output::terminal_width().unwrap_or(DEFAULT_WIDTH).saturating_sub(8);
        let text = truncate(&format!("{}{}", "  ".repeat(place.depth), place.describe()), width);
        let (mark, style) = if is_marked { ("›", GOOD.bold()) } else { (" ", PLAIN) };
        self.out.line(format!(
            "{}{}  {}",
            paint(style, mark),
            paint(DIM, format!("{:>5}", index + 1)),
            paint(style, text)
        ));
    }

    fn remainder(&self, count: usize, noun: &str) {
        if count > 0 {
            self.out.line(paint(DIM, format!("… {}, which --json lists", plural(count, noun))));
        }
    }

    fn resolve(&self) {
        if !self.is_settled {
            self.command(&format!("resolve {} --ran|--not-run", self.call), "records whether it ran");
        }
    }

    fn command(&self, command: &str, effect: &str) {
        self.out.line(format!("  {}  {}", paint(ACCENT, format!("indoubt {command}")), paint(DIM, effect)));
    }
}

fn display(file: &Path) -> String {
    sanitize(&file.display().to_string()).into_owned()
}

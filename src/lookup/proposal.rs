//! A rule that has been derived and tried, for the operator to read and then to save.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use super::derive::{Derived, derive};
use super::error::Error;
use super::lookups::Lookups;
use super::places::{Location, follow};
use super::result::LookupResult;
use super::trial::{Trial, try_rule};
use crate::config::{NewRule, PeerReach, RuleEdit, SaveError, Target};
use crate::engine::actions::{self, ActionKind};
use crate::engine::{Call, CallId};
use crate::runtime::{self, Action};
use crate::session::{Field, Selection, Session, request_term};
use crate::util::commands;

/// The most arguments that one note names.
const MAX_NAMED: usize = 4;

pub struct Proposal {
    pub rule: NewRule,
    /// How many matches the rule has in the result that it came from.
    pub matches: u32,
    /// What the operator should know before saving it, the most important first.
    pub notes: Vec<String>,
    /// The file that the rule would be saved in, or why there is none.
    pub file: Result<PathBuf, SaveError>,
}

pub struct Accepted {
    pub file: PathBuf,
    /// Says that the call's tap is running without the rule.
    pub warning: Option<String>,
}

impl Proposal {
    /// The rule for the effect at one place in a result.
    pub fn new(lookups: &Lookups<'_>, result: &LookupResult, place: usize) -> Result<Proposal, Error> {
        let derived = derive(&result.call, &result.tool, &result.arguments, &result.places.location(place))?;
        let rule = lookups.inspect(|session, call| {
            let (peer, reach) = peer_of(session, call, lookups.against.as_deref());
            Ok(NewRule { peer, reach, tool: call.target.name.to_string(), verify: derived.verify.clone() })
        })?;
        let trial = try_rule(&rule, result, place)?;
        let edit = rule.plan(&lookups.runtime.loader);
        let mut notes = Vec::new();
        // Several matches have a note of their own.
        if trial.matches == 1
            && let Some(other) = equal_call_that_ran(lookups)?
        {
            notes.push(format!("This may be the effect of the equal call {other}, which ran: it is the only match."));
        }
        notes.extend(notes_on_match(result, place, derived, &trial));
        notes.extend(edit.iter().flat_map(|edit| notes_on_file(&rule, edit)));
        Ok(Proposal { rule, matches: trial.matches, notes, file: edit.map(|edit| edit.path) })
    }

    /// Saves the rule, and records the operator's word that the call ran, unless that is known already.
    pub async fn accept(&self, lookups: &Lookups<'_>) -> Result<Accepted, Error> {
        let Lookups { runtime, call: locator, .. } = lookups;
        let (needs_resolving, has_live_tap) = lookups.inspect(|session, call| {
            let needs_resolving = call.runs().min == 0;
            if needs_resolving && let Err(refusal) = actions::check(call, ActionKind::Resolve { ran: Some(true) }) {
                return Err(runtime::Error::Refused(format!("call {} {refusal}", call.id)).into());
            }
            Ok((needs_resolving, session.has_live_tap()))
        })?;
        // The config may have changed while the operator read the rule.
        let edit = self.rule.plan(&runtime.loader)?;
        if self.file.as_ref().ok() != Some(&edit.path) {
            return Err(runtime::Error::Refused("the config has just changed; point at the effect again".into()).into());
        }
        let file = edit.save(&runtime.loader)?;
        if needs_resolving && let Err(cause) = runtime.act(locator, 0, Action::Resolve { ran: true }).await {
            return Err(Error::NotResolved { file: file.display().to_string(), cause });
        }
        let is_ignored = has_live_tap
            && runtime
                .act(locator, 0, Action::HasVerifyRule)
                .await
                .is_ok_and(|reply| reply.summary == false.to_string());
        let warning = is_ignored.then(|| {
            format!(
                "The running tap does not have the rule. Start it with `{}`, and with the config that has the rule.",
                commands::option("--name", &self.rule.peer)
            )
        });
        Ok(Accepted { file, warning })
    }
}

/// The peer whose later calls the rule is for.
fn peer_of(session: &Session, call: &Call, against: Option<&str>) -> (String, PeerReach) {
    let name = call.target.peer.to_string();
    let record = session.state.peer(call.target.identity).map(|peer| &peer.record);
    if session.state.is_tap {
        return (name, PeerReach::Tap { directory: record.and_then(|record| record.cwd.clone()) });
    }
    match (against.filter(|other| *other != name), record.filter(|record| record.standalone)) {
        (Some(other), _) => (other.to_owned(), PeerReach::Name),
        (None, Some(record)) => {
            let command = || Target::command(record.command.clone(), record.cwd.clone());
            (name, PeerReach::Address(record.url.clone().map_or_else(command, Target::url)))
        }
        (None, None) => (name, PeerReach::Name),
    }
}

/// Another call in any session that asked the same peer for the same thing, and is known to have run.
fn equal_call_that_ran(lookups: &Lookups<'_>) -> Result<Option<CallId>, Error> {
    let request = lookups.inspect(|_, call| Ok(request_term(call.request)))?;
    let selection = Selection::ByTerms(&|terms| terms.has(Field::Request, &request));
    let listings = lookups.runtime.store.select_for_search(selection).map_err(Error::NotSearched)?;
    lookups.inspect(|own, call| {
        let is_equal = |other: &&Call| other.id != call.id && other.request == call.request && other.runs().min > 0;
        let find_in = |session: &Session| session.calls().iter().find(is_equal).map(|other| other.id);
        let mut found = find_in(own);
        for listing in listings.iter().filter(|listing| listing.path != own.path()) {
            if found.is_none() && listing.summary.peers.iter().any(|peer| **peer == *call.target.peer) {
                found = find_in(&Session::load(&listing.path)?);
            }
        }
        Ok(found)
    })
}

fn notes_on_match(result: &LookupResult, place: usize, derived: Derived, trial: &Trial) -> Vec<String> {
    let mut notes = Vec::new();
    let is_used = |name: &str| derived.arguments.iter().any(|path| path.split('.').next() == Some(name));
    let unused = result.call.all.iter().filter(|argument| !argument.path.contains('.') && !is_used(&argument.path));
    let pointed_at = match result.places.location(place) {
        Location::Json { document, steps } => {
            let mut enclosing = (0..=steps.len()).rev().map(|length| follow(document, &steps[..length]));
            enclosing.find(|value| value.is_object()).unwrap_or(&Value::Null)
        }
        Location::Line { .. } => &Value::Null,
    };
    let (differing, absent): (Vec<_>, Vec<_>) = unused.partition(|argument| {
        let value = &pointed_at[&argument.path];
        argument.is_scalar() && (value.is_string() || value.is_number()) && *value != argument.value
    });
    if !differing.is_empty() {
        let names = list(differing.iter().map(|argument| &argument.path));
        notes.push(format!("This may be another call's effect: it differs from the call in {names}."));
    }
    if trial.matches > 1 {
        notes.push(format!("It has {} matches here, so this one may be an earlier call's.", trial.matches));
    }
    if !absent.is_empty() {
        let names = list(absent.iter().map(|argument| &argument.path));
        notes
            .push(format!("It does not compare {names}, so someone else's write that differs only there would match."));
    }
    let lists: BTreeSet<String> = derived.arguments.iter().filter_map(|path| list_of(path)).collect();
    if !lists.is_empty() {
        notes.push(format!("It looks for only one item of {}.", list(lists.iter())));
    }
    if trial.is_partial {
        notes.push("The result may be one page of a longer list, so the rule can miss an effect.".into());
    }
    notes.extend(derived.notes);
    notes
}

fn notes_on_file(rule: &NewRule, edit: &RuleEdit) -> Vec<String> {
    let mut notes = Vec::new();
    if edit.overrides_rule {
        notes.push(format!("For `{}`, it overrides the `verify` that your config has for several tools.", rule.tool));
    }
    if edit.is_project {
        notes.push("That is the project's file, which stays trusted.".into());
    }
    match rule.reach {
        PeerReach::Address(_) => {
            let added = if edit.adds_peer { ", which is added with its address" } else { "" };
            notes.push(format!("It applies when you call the peer by the name `{}`{added}.", rule.peer));
        }
        PeerReach::Tap { .. } if edit.adds_peer => {
            notes.push(format!("It applies to a tap with `{}`.", commands::option("--name", &rule.peer)));
        }
        PeerReach::Tap { .. } | PeerReach::Name => {}
    }
    notes
}

/// The path of the first list that an argument is within.
fn list_of(path: &str) -> Option<String> {
    let steps: Vec<&str> = path.split('.').collect();
    let index = steps.iter().skip(1).position(|step| step.parse::<usize>().is_ok())?;
    Some(steps[..=index].join("."))
}

fn list<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let rest = names.len().saturating_sub(MAX_NAMED);
    let named: Vec<String> = names.take(MAX_NAMED).map(|name| format!("`{name}`")).collect();
    if rest == 0 { named.join(", ") } else { format!("{} and {rest} more", named.join(", ")) }
}

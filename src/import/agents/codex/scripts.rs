//! The scripts of Codex's code mode. A rollout has a script's calls only once they have ended, so a call that never
//! did is known only from the script's text.

use super::tools;
use crate::import::agents::normalize_name;
use crate::import::event_time::EventTime;
use crate::import::lenient_json::Node;
use crate::import::observed::{Arguments, ObservedCall, Outcome};

/// How many calls are looked for in one script, and how many scripts are kept that may still have open calls.
const MAX_CALLS: usize = 64;
const MAX_SCRIPTS: usize = 256;
/// Arguments that are written out at greater length count as unknown.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
const MAX_ARGUMENT_DEPTH: usize = 64;

/// A script with one of these words may reach a call more than once.
const REPEATING_WORDS: [&str; 4] = ["for", "while", "function", "async"];

/// A call in a script's text that may still be open.
struct Site {
    call: ObservedCall,
    /// An item has ended a call that was made here, and the script may have made another.
    has_run: bool,
}

pub struct Script {
    id: String,
    started: EventTime,
    ended: Option<EventTime>,
    /// When its turn ended without its output.
    abandoned: Option<EventTime>,
    unseen: Vec<Site>,
    may_repeat: bool,
    /// It may have several calls open at once.
    is_concurrent: bool,
    /// It may complete while a call is open.
    may_leave_calls: bool,
    pub has_calls: bool,
}

/// How well a call in a script's text fits one that has ended, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    SameArguments,
    UnknownArguments,
    OnlyOfItsName,
    None,
}

impl Script {
    /// Takes the call that a refusal has stopped, if the script's text shows which one that was.
    pub fn take_refused(&mut self) -> Option<ObservedCall> {
        let (_, earlier) = self.unseen.split_last()?;
        let is_certain = if self.is_concurrent {
            earlier.is_empty() && !self.may_repeat
        } else {
            // A command goes on after the script has stopped waiting for it.
            !earlier.iter().any(|site| tools::is_command(&site.call))
        };
        is_certain.then(|| self.unseen.drain(..).min_by_key(|site| site.has_run))?.map(|site| site.call)
    }

    pub fn has_unseen_calls(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// Forgets the calls that cannot be open, now that the script has ended by itself with this output.
    pub fn settle(&mut self, output: &str) {
        if self.is_concurrent && output.starts_with("Script failed") {
            return;
        }
        let has_process = output.contains("\"session_id\":");
        let may_leave_calls = self.may_leave_calls;
        self.unseen.retain(|site| has_process && tools::is_command(&site.call) || may_leave_calls && !site.has_run);
        self.may_repeat = false;
    }

    fn best_site(&self, call: &ObservedCall) -> (Fit, usize) {
        let names = |call: &ObservedCall| (normalize_name(&call.peer), normalize_name(&call.name));
        let is_same_tool =
            |site: &ObservedCall| names(site) == names(call) || tools::is_command(site) && tools::is_command(call);
        let sites = Vec::from_iter(self.unseen.iter().enumerate().filter(|(_, site)| is_same_tool(&site.call)));
        let fit = |site: &ObservedCall| match site.arguments.json() {
            None => Fit::UnknownArguments,
            Some(_) if has_same_arguments(site, call) => Fit::SameArguments,
            Some(_) if sites.len() == 1 => Fit::OnlyOfItsName,
            Some(_) => Fit::None,
        };
        let best = sites.iter().map(|(position, site)| (fit(&site.call), site.has_run, *position)).min();
        best.map_or((Fit::None, 0), |(fit, _, position)| (fit, position))
    }

    /// The calls that may be open, each with an outcome that says so.
    fn lost_calls(&mut self, now: EventTime) -> impl Iterator<Item = &mut ObservedCall> {
        let at = self.ended.or(self.abandoned).unwrap_or(now);
        self.unseen.iter_mut().map(move |Site { call, .. }| {
            if call.outcomes.is_empty() {
                call.end(at, Outcome::lost("its script was cut short, and the rollout does not show the call's end"));
            }
            call
        })
    }

    fn into_lost_calls(mut self, now: EventTime) -> Vec<ObservedCall> {
        self.lost_calls(now).map(std::mem::take).collect()
    }
}

#[derive(Default)]
pub struct Scripts(Vec<Script>);

impl Scripts {
    /// Returns the open calls of the script that is forgotten to make room.
    pub fn add(&mut self, script: &ObservedCall) -> Vec<ObservedCall> {
        let code = Node::parse(script.arguments.json().unwrap_or_default()).get("input").text();
        let in_script = |call: ObservedCall| ObservedCall {
            started: EventTime { is_estimate: true, order: script.started.order.saturating_add(1), ..script.started },
            thread: script.thread.clone(),
            parent: Some(script.source_id.clone()),
            directory: script.directory.clone(),
            ..call
        };
        let calls =
            code.match_indices("tools.").take(MAX_CALLS).filter_map(|(at, found)| call_at(&code[at + found.len()..]));
        let calls = calls.filter(|call| !call.is_built_in || tools::is_command(call));
        let has_word = |words: &[&str]| code.split(|c: char| !c.is_alphanumeric()).any(|word| words.contains(&word));
        let is_unawaited = code.match_indices("tools.").take(MAX_CALLS).any(|(at, found)| {
            !code[..at].trim_end().ends_with("await") && call_at(&code[at + found.len()..]).is_some()
        });
        let is_racing = code.contains("Promise.race") || code.contains("Promise.any");
        self.0.push(Script {
            id: script.source_id.clone(),
            started: script.started,
            ended: None,
            abandoned: None,
            unseen: calls.map(|call| Site { call: in_script(call), has_run: false }).collect(),
            may_repeat: has_word(&REPEATING_WORDS) || code.contains("=>"),
            is_concurrent: is_unawaited || has_word(&["Promise", "async"]),
            may_leave_calls: is_racing || is_unawaited && !code.contains("Promise.all"),
            has_calls: false,
        });
        if self.0.len() > MAX_SCRIPTS { self.0.remove(0).into_lost_calls(script.started) } else { Vec::new() }
    }

    /// Puts a call that has just ended under the script that made it. One that was recorded as open takes its place.
    pub fn claim(&mut self, call: ObservedCall) -> ObservedCall {
        let was_running = |script: &Script| {
            script.started.time <= call.started.time && script.ended.is_none_or(|ended| call.started.time <= ended.time)
        };
        let scripts = self.0.iter_mut().rev().filter(|script| was_running(script));
        let best = scripts.map(|script| (script.best_site(&call), script)).min_by_key(|((fit, _), _)| *fit);
        let Some(((fit, position), script)) = best else { return call };
        script.has_calls = true;
        if fit != Fit::None {
            let site = &mut script.unseen[position];
            site.has_run = true;
            if site.call.recorded.is_some() {
                return script.unseen.remove(position).call;
            } else if !script.may_repeat {
                script.unseen.remove(position);
            }
        }
        ObservedCall { parent: Some(script.id.clone()), ..call }
    }

    pub fn end(&mut self, id: &str, at: EventTime) -> Option<&mut Script> {
        let script = self.0.iter_mut().rfind(|script| script.id == id)?;
        script.ended = Some(at);
        Some(script)
    }

    /// Notes that a script's turn has ended. Its output may still follow.
    pub fn abandon(&mut self, id: &str, at: EventTime) {
        if let Some(script) = self.0.iter_mut().rfind(|script| script.id == id) {
            script.abandoned = Some(at);
        }
    }

    /// The calls that the scripts which have stopped may have left open.
    pub fn left_open(&mut self, now: EventTime) -> impl Iterator<Item = &mut ObservedCall> {
        let stopped = self.0.iter_mut().filter(|script| script.ended.or(script.abandoned).is_some());
        stopped.flat_map(move |script| script.lost_calls(now))
    }

    /// Takes the calls that may have begun, and of which no item has told.
    pub fn take_unseen(&mut self, now: EventTime) -> Vec<ObservedCall> {
        self.0.drain(..).flat_map(|script| script.into_lost_calls(now)).collect()
    }
}

fn has_same_arguments(written: &ObservedCall, ran: &ObservedCall) -> bool {
    let value = |call: &ObservedCall| serde_json::from_str::<serde_json::Value>(call.arguments.json()?).ok();
    match tools::command_line(written).zip(tools::command_line(ran)) {
        Some((written, ran)) => written == ran,
        None => value(written) == value(ran),
    }
}

/// The call in a text that begins after `tools.`.
fn call_at(text: &str) -> Option<ObservedCall> {
    let (name, rest) = text.split_at(text.find(|character: char| !character.is_alphanumeric() && character != '_')?);
    let rest = rest.strip_prefix('(')?.trim_start();
    let arguments = literal_object(rest).map_or(Arguments::Unknown, Arguments::Exact);
    Some(ObservedCall { arguments, ..tools::named(name) })
}

/// The object at the start of a text as JSON, if that is written out with no variable in it.
fn literal_object(text: &str) -> Option<String> {
    let text = &text[..text.floor_char_boundary(MAX_ARGUMENT_BYTES)];
    let ends = text.match_indices("})").take(MAX_ARGUMENT_DEPTH).map(|(at, _)| &text[..=at]);
    ends.filter(|object| object.matches(['{', '[']).count() <= MAX_ARGUMENT_DEPTH).find_map(|object| {
        let root = jsonc_parser::cst::CstRootNode::parse(object, &jsonc_parser::ParseOptions::default()).ok()?;
        root.to_serde_value().filter(serde_json::Value::is_object).map(|value| value.to_string())
    })
}

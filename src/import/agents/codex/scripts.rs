//! The scripts of Codex's code mode. A rollout has a script's calls only once they have ended, so a call that never
//! did is known only from the script's text.

use super::tools;
use crate::import::event_time::EventTime;
use crate::import::lenient_json::Node;
use crate::import::observed::{Arguments, ObservedCall};

/// How many calls are looked for in one script, and how many scripts are kept that may still have open calls.
const MAX_CALLS: usize = 64;
const MAX_SCRIPTS: usize = 256;
/// Arguments that are written out at greater length count as unknown.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
const MAX_ARGUMENT_DEPTH: usize = 64;

pub struct Script {
    pub id: String,
    started: EventTime,
    ended: Option<EventTime>,
    /// The calls in its text that no item has ended.
    pub unseen: Vec<ObservedCall>,
    pub has_calls: bool,
}

#[derive(Default)]
pub struct Scripts(Vec<Script>);

impl Scripts {
    pub fn add(&mut self, script: &ObservedCall) {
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
        let unseen = calls.filter(|call| !call.is_built_in || tools::is_command(call)).map(in_script).collect();
        if self.0.len() == MAX_SCRIPTS {
            self.0.remove(0);
        }
        self.0.push(Script {
            id: script.source_id.clone(),
            started: script.started,
            ended: None,
            unseen,
            has_calls: false,
        });
    }

    /// The id of the script that made a call which has just ended.
    pub fn claim(&mut self, call: &ObservedCall) -> Option<String> {
        let was_running = |script: &Script| {
            script.started.time <= call.started.time && script.ended.is_none_or(|ended| call.started.time <= ended.time)
        };
        let name = |call: &ObservedCall| crate::import::agents::normalize_name(&call.name);
        let script = self.0.iter_mut().rev().filter(|script| was_running(script));
        let script = script.min_by_key(|script| script.unseen.iter().all(|unseen| name(unseen) != name(call)))?;
        if let Some(position) = script.unseen.iter().position(|unseen| name(unseen) == name(call)) {
            script.unseen.remove(position);
        }
        script.has_calls = true;
        Some(script.id.clone())
    }

    pub fn end(&mut self, id: &str, at: EventTime) -> Option<&mut Script> {
        let script = self.0.iter_mut().rfind(|script| script.id == id)?;
        script.ended = Some(at);
        Some(script)
    }

    /// Takes the calls that may have begun, and of which no item has told.
    pub fn take_unseen(&mut self) -> Vec<ObservedCall> {
        self.0.iter_mut().flat_map(|script| std::mem::take(&mut script.unseen)).collect()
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

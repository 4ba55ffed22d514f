//! Codex's rollouts. One call may be there as the model's request, as an event and as the output
//! for the model, or as any one of them. The event has the most detail.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::scripts::Scripts;
use super::{NAME, conversation, outcome, sessions, tools};
use crate::import::agents::subagents::Subagents;
use crate::import::agents::{ToolAction, normalize_name};
use crate::import::event_time::EventTime;
use crate::import::importer::{Format, Importer};
use crate::import::lenient_json::{Fields, Node, quote};
use crate::import::observed::{Arguments, ObservedCall, Outcome, text_of};
use crate::import::scan::{Layout, RawRecord};
use crate::import::seen_ids::SeenCalls;
use crate::import::sink::Sink;
use crate::journal::{AgentSession, MessagePart, ThreadId};
use crate::util::json;
use crate::util::text::excerpt;

pub const FORMAT: Format =
    Format { name: NAME, layout: Layout::Sequence, detect, new: || Ok(Box::<CodexImporter>::default()) };

/// Ctrl-C, Ctrl-Z and Ctrl-backslash.
const SIGNAL_KEYS: [char; 3] = ['\x03', '\x1a', '\x1c'];

/// The state of the conversation in one rollout.
#[derive(Default)]
struct Thread {
    id: ThreadId,
    /// The call that started it.
    parent: Option<String>,
    directory: String,
    model: String,
    /// The model has begun a reply, and has been given nothing since.
    is_replying: bool,
    /// The ids of this turn's calls.
    turn: Vec<String>,
}

#[derive(Default)]
pub struct CodexImporter {
    now: EventTime,
    /// The thread whose file is being read, and the others.
    thread: Thread,
    other_threads: HashMap<ThreadId, Thread>,
    has_session: bool,
    open: HashMap<String, ObservedCall>,
    /// The calls that go on after their output, by the id of their process or cell.
    running: HashMap<Running, String>,
    /// The commands to which the model has typed a key that sends a signal.
    interrupted: HashSet<String>,
    scripts: Scripts,
    subagents: Subagents,
    /// Calls that got no answer, and so no event that gives their server's true name.
    unnamed: Vec<ObservedCall>,
    /// The true names of servers and tools, by the model's spelling, which has no hyphens.
    names: HashMap<(String, String), (String, String)>,
    seen: SeenCalls,
    /// The id of the latest call whose first record was its end.
    last_ended_id: String,
}

/// Processes and cells are numbered apart.
#[derive(PartialEq, Eq, Hash)]
enum Running {
    Process(String),
    Cell(String),
}

impl Running {
    /// What a call asks about or types to.
    fn polled_by(call: &ObservedCall) -> Option<Running> {
        let asked = Node::parse(call.arguments.json().filter(|_| call.is_built_in)?).fields();
        let id = |name: &str| asked.has(name).then(|| asked.text(name).into_owned());
        id("session_id").map(Running::Process).or_else(|| id("cell_id").map(Running::Cell))
    }
}

/// Which end of a call an event reports.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Begin,
    End,
}

fn detect(record: &Fields<'_>, _head: &str) -> bool {
    match &*record.text("type") {
        "session_meta" | "response_item" | "event_msg" | "turn_context" => record.has("payload"),
        "function_call" | "local_shell_call" => record.has("call_id"),
        "thread.started" | "item.started" | "item.completed" => true,
        "" => record.has("record_type") || ["instructions", "id", "timestamp"].iter().all(|name| record.has(name)),
        _ => false,
    }
}

impl CodexImporter {
    /// A call of the current thread that begins now.
    fn here(&self, call: ObservedCall) -> ObservedCall {
        let Thread { id, parent, directory, .. } = &self.thread;
        ObservedCall {
            started: self.now,
            thread: id.clone(),
            parent: parent.clone(),
            directory: directory.clone(),
            ..call
        }
    }

    fn say(&mut self, part: MessagePart, sink: &mut Sink) {
        match &part {
            MessagePart::Text { .. } | MessagePart::Thinking { .. } => self.begin_reply(sink),
            MessagePart::Prompt { .. } => self.thread.is_replying = false,
            _ => {}
        }
        sink.report_message(self.now, &self.thread.id, part);
    }

    fn begin_reply(&mut self, sink: &mut Sink) {
        if !std::mem::replace(&mut self.thread.is_replying, true) {
            sink.report_message(self.now, &self.thread.id, MessagePart::Turn { model: self.thread.model.clone() });
        }
    }

    fn start_call(&mut self, id: &str, name: &str, arguments: Arguments, sink: &mut Sink) {
        let report = self.here(ObservedCall { arguments, source_id: id.into(), ..tools::named(name) });
        let is_known = self.open.get(id).is_some_and(|open| normalized_names(open) == normalized_names(&report))
            || self.last_ended_id == id
            // A subagent's rollout may begin with a copy of its parent's.
            || self.seen.contains_message((id, name, report.arguments.json())) && !self.thread.id.is_main();
        if !id.is_empty() && (!self.seen.add_call(id, &report) || is_known) {
            return;
        }
        self.seen.add_message((id, name, report.arguments.json()));
        self.begin_reply(sink);
        match tools::action(name, report.arguments.json().unwrap_or_default()) {
            ToolAction::Script { .. } => {
                for call in self.scripts.add(&report) {
                    self.report_call(call, sink);
                }
            }
            ToolAction::Subagent { description } => self.subagents.add_call(id, self.now, excerpt(&description), ""),
            _ => {}
        }
        if let Some(command) = Running::polled_by(&report).and_then(|polled| self.running.get(&polled))
            && Node::parse(report.arguments.json().unwrap_or_default()).get("chars").text().contains(SIGNAL_KEYS)
        {
            self.interrupted.insert(command.clone());
        }
        self.thread.turn.push(id.into());
        if let Some(displaced) = self.open.insert(id.into(), report) {
            self.report_call(displaced, sink);
        }
    }

    fn report_call(&mut self, mut report: ObservedCall, sink: &mut Sink) {
        let is_unanswered = report.outcomes.iter().all(|(_, outcome)| outcome.is_no_response());
        if !self.apply_true_names(&mut report) && !report.is_built_in && is_unanswered {
            return self.unnamed.push(report);
        }
        sink.report(&report);
    }

    /// Returns whether a call's names are final.
    fn apply_true_names(&self, report: &mut ObservedCall) -> bool {
        let names = self.names.get(&normalized_names(report));
        if let Some(names) = names.filter(|_| report.recorded.is_none()) {
            (report.peer, report.name) = names.clone();
        }
        names.is_some() || report.recorded.is_some()
    }

    fn read_output(&mut self, item: &Fields<'_>, sink: &mut Sink) {
        self.thread.is_replying = false;
        let id = item.text("call_id");
        let Some(mut report) = self.open.remove(&*id) else { return self.seen.add_unmatched_result(&id) };
        let output = item.any(&["output", "tools"]);
        let polled = Running::polled_by(&report);
        let running_id = outcome::running_id(output).filter(|_| report.is_built_in);
        match (running_id, polled.filter(|polled| self.running.contains_key(polled))) {
            (Some(running_id), None) if tools::is_command(&report) || report.name == "exec" => {
                report.end(self.now, Outcome::backgrounded());
                let running = if report.name == "exec" { Running::Cell } else { Running::Process };
                self.running.insert(running(running_id), id.to_string());
                self.thread.turn.retain(|open| *open != id);
                self.open.insert(id.into(), report);
                return;
            }
            (None, Some(polled)) if outcome::states_end(output) => {
                if let Some(earlier) = self.running.remove(&polled).and_then(|earlier| self.open.remove(&earlier)) {
                    self.end_with_output(earlier, output, sink);
                }
            }
            _ => {}
        }
        if report.name == "spawn_agent" {
            self.subagents.link(&Node::parse(&text_of(output)).get("agent_id").text(), &id);
        }
        self.end_with_output(report, output, sink);
    }

    fn end_with_output(&mut self, mut report: ObservedCall, output: Node<'_>, sink: &mut Sink) {
        let mut outcome = outcome::of_output(output, &report);
        if !report.is_built_in && outcome.is_plain_result() {
            report.note = Some("the rollout holds its output, and not whether the tool marked that as an error".into());
        }
        if let Some(script) = self.scripts.end(&report.source_id, self.now).filter(|_| report.is_built_in) {
            let text = text_of(output);
            let error = text.split_once("Script error:\n").map_or("", |(_, error)| error);
            if outcome::is_refusal(error) {
                if let Some(mut refused) = script.take_refused() {
                    refused.end(self.now, outcome::not_sent(error));
                    sink.report(&refused);
                }
                if !script.has_calls && !script.has_unseen_calls() {
                    outcome = outcome::not_sent(error);
                }
            } else if !outcome.is_no_response() && !text.starts_with("Script terminated") {
                script.settle(&text);
            }
        }
        let outcome = self.unless_interrupted(&report.source_id, outcome);
        report.end(self.now, outcome);
        self.report_call(report, sink);
    }

    /// The exit code of a command that was sent a signal does not show how far it got.
    fn unless_interrupted(&mut self, id: &str, outcome: Outcome) -> Outcome {
        if self.interrupted.remove(id) { Outcome::quit("the agent interrupted it while it ran") } else { outcome }
    }

    /// Records the end of a call, which may be the only trace of that call.
    fn end_call(
        &mut self,
        id: &str,
        from_event: ObservedCall,
        elapsed: Option<Duration>,
        outcome: Outcome,
        sink: &mut Sink,
    ) {
        if !from_event.is_built_in {
            self.names.insert(normalized_names(&from_event), (from_event.peer.clone(), from_event.name.clone()));
        }
        let mut report = match self.open.remove(id) {
            Some(requested) if requested.recorded.is_some() => requested,
            Some(requested) if from_event.is_built_in && !is_rewritten(&requested, &from_event) => requested,
            Some(requested) if from_event.arguments.json().is_none() => {
                ObservedCall { arguments: requested.arguments, started: requested.started, ..from_event }
            }
            Some(requested) => ObservedCall { started: requested.started, ..from_event },
            None if self.seen.contains(id) && !id.is_empty() => return,
            None => {
                let time =
                    if self.now.is_estimate { self.now.time } else { self.now.time - elapsed.unwrap_or_default() };
                let started = EventTime { time, is_estimate: self.now.is_estimate || elapsed.is_none(), ..self.now };
                let report = self.scripts.claim(ObservedCall { started, ..from_event });
                self.seen.add_call(id, &report);
                self.last_ended_id = id.into();
                report
            }
        };
        report.end(self.now, self.unless_interrupted(id, outcome));
        report.was_sent |= report.outcomes.iter().any(|(_, outcome)| outcome.is_lost());
        sink.report(&report);
    }

    /// Reads an event or an item that is about a call, under any of the names that releases give it.
    fn read_event(&mut self, kind: &str, item: &Fields<'_>, stage: Stage, sink: &mut Sink) {
        let id = item.any(&["call_id", "id"]).text();
        let built_in = |name: &str, fields: &[&str]| {
            let fields = fields.iter().filter(|field| item.get(field).is_some());
            let fields: Vec<String> =
                fields.map(|field| format!("{}:{}", quote(field), json::compact(item.get(field).json()))).collect();
            let arguments = if fields.is_empty() {
                Arguments::Unknown
            } else {
                Arguments::Exact(format!("{{{}}}", fields.join(",")))
            };
            ObservedCall { arguments, ..ObservedCall::of_tool(NAME, name) }
        };
        let from_event = match &*kind.replace('_', "").to_ascii_lowercase() {
            "mcptoolcall" => {
                let invocation = item.get("invocation").fields();
                let get = |name: &str| invocation.get(name).or(item.get(name));
                let is_bare = !get("arguments").is_some() && (invocation.has("arguments") || item.has("arguments"));
                let arguments = if is_bare { Arguments::Exact("{}".into()) } else { Arguments::of(get("arguments")) };
                let is_read = get("read_only_hint").or(get("readOnlyHint")).is_true();
                match (get("server").text(), get("tool").text(), self.open.get(&*id)) {
                    (_, name, Some(requested)) if name.is_empty() => ObservedCall { is_read, ..requested.clone() },
                    // Codex reports its own tools for resources as calls to the server that they ask.
                    (peer, name, _) => {
                        let is_read = is_read || name.contains("_mcp_resource") && tools::READS.contains(&&*name);
                        ObservedCall {
                            peer: peer.into(),
                            name: name.into(),
                            arguments,
                            is_read,
                            ..ObservedCall::default()
                        }
                    }
                }
            }
            "commandexecution" | "execcommand" => built_in("exec_command", &["command", "cwd"]),
            "filechange" | "patchapply" => built_in("apply_patch", &["changes"]),
            _ => return,
        };
        let from_event = self.here(ObservedCall { source_id: id.to_string(), ..from_event });
        if stage == Stage::Begin {
            if self.seen.add_call(&id, &from_event) && !self.open.contains_key(&*id) {
                self.thread.turn.push(id.to_string());
                self.open.insert(id.into(), from_event);
            }
            return;
        }
        let duration = item.get("duration").fields();
        let seconds =
            duration.get("secs").number().map(|secs| secs + duration.get("nanos").number().unwrap_or(0.0) / 1e9);
        let seconds = seconds.or(item.any(&["duration_ms", "durationMs"]).number().map(|millis| millis / 1e3));
        let elapsed = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|elapsed| elapsed.as_secs() < 1 << 24);
        if let Some(outcome) = outcome::of_event(item, &from_event) {
            self.end_call(&id, from_event, elapsed, outcome, sink);
        } else if !self.seen.contains(&id) {
            self.end_call(&id, from_event, elapsed, Outcome::lost("the rollout does not say how it ended"), sink);
        }
    }

    /// Gives an outcome to the open calls of the turn that has ended. An output may still follow.
    fn end_turn(&mut self, outcome: &Outcome) {
        for id in self.thread.turn.drain(..) {
            let open = self.open.get_mut(&id).filter(|report| report.outcomes.is_empty());
            if let Some(report) = open {
                self.scripts.abandon(&id, self.now);
                report.outcomes.push((self.now, outcome.clone()));
            }
        }
    }

    fn read_context(&mut self, item: &Fields<'_>) {
        for (field, name) in [(&mut self.thread.directory, "cwd"), (&mut self.thread.model, "model")] {
            if let Some(value) = item.get(name).string() {
                *field = value.into();
            }
        }
    }
}

impl Importer for CodexImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, line: Fields<'_>, sink: &mut Sink) {
        self.now = self.now.next(line.get("timestamp").time());
        let outer = line.text("type");
        let payload = line.get("payload");
        // The earliest rollouts have no envelope.
        let item = if payload.is_object() { payload.fields() } else { line };
        let kind = item.text("type");
        let id = item.any(&["call_id", "id"]).text();
        let lost = || Outcome::lost("the conversation went on without its result");
        if outer == "session_meta" || outer == "turn_context" {
            self.read_context(&item);
        }
        if !std::mem::replace(&mut self.has_session, true) {
            let id = if outer == "session_meta" { id.clone() } else { item.text("thread_id") };
            let directory = self.thread.directory.clone();
            sink.report_session(
                self.now,
                AgentSession { agent: NAME.into(), id: id.into(), directory, ..AgentSession::default() },
            );
        }
        self.thread.parent = self.subagents.enter(&self.thread.id, self.now, "", sink);
        let said = conversation::part(if outer == "compacted" { &outer } else { &kind }, &item, outer == "event_msg");
        if let Some(part) = said.filter(|_| id.is_empty() || self.seen.add_message((&id, &kind))) {
            self.say(part, sink);
        }
        match &*kind {
            "function_call" | "custom_tool_call" => {
                let space = item.text("namespace");
                let name = item.text("name");
                let name = if space.starts_with("mcp__") {
                    format!("{}__{name}", space.trim_end_matches("__"))
                } else {
                    name.into()
                };
                self.start_call(&id, &name, Arguments::of(item.any(&["arguments", "input"])), sink);
            }
            "local_shell_call" => self.start_call(&id, "local_shell", Arguments::of(item.get("action")), sink),
            "tool_search_call" => self.start_call(&id, "tool_search", Arguments::of(item.get("arguments")), sink),
            "web_search_call" => {
                let outcome = match &*item.text("status") {
                    "completed" => Outcome::success(),
                    _ => Outcome::lost("the rollout does not say that it completed"),
                };
                let arguments = Arguments::of(item.get("action"));
                let started = EventTime { is_estimate: true, ..self.now };
                let outcomes = vec![(self.now, outcome)];
                let search = self.here(ObservedCall::of_tool(NAME, "web_search"));
                self.begin_reply(sink);
                sink.report(&ObservedCall { source_id: id.to_string(), arguments, started, outcomes, ..search });
            }
            "function_call_output" | "custom_tool_call_output" | "local_shell_call_output" | "tool_search_output" => {
                self.read_output(&item, sink);
            }
            "item_completed" | "item.completed" | "item_started" | "item.started" => {
                let inner = item.get("item").fields();
                let stage = if kind.ends_with("completed") { Stage::End } else { Stage::Begin };
                self.read_event(&inner.text("type"), &inner, stage, sink);
                if kind == "item.completed"
                    && let Some(part) = conversation::part(&inner.text("type"), &inner, false)
                {
                    self.say(part, sink);
                }
            }
            "turn_aborted" => {
                self.end_turn(&Outcome::quit(format!("its turn was aborted ({})", excerpt(&item.text("reason")))));
            }
            "task_started" | "turn_started" | "turn.started" | "user_message" => self.end_turn(&lost()),
            other => {
                if let Some(kind) = other.strip_suffix("_end") {
                    self.read_event(kind, &item, Stage::End, sink);
                } else if let Some(kind) = other.strip_suffix("_begin") {
                    self.read_event(kind, &item, Stage::Begin, sink);
                }
            }
        }
    }

    fn companions(&self, path: &Path) -> Vec<PathBuf> {
        sessions::companions(path)
    }

    fn enter_file(&mut self, path: &Path, is_companion: bool) {
        let id = ThreadId(if is_companion { sessions::id_of(path).into() } else { String::new() });
        if id != self.thread.id {
            let entered = self.other_threads.remove(&id).unwrap_or(Thread { id, ..Thread::default() });
            let left = std::mem::replace(&mut self.thread, entered);
            self.other_threads.insert(left.id.clone(), left);
        }
    }

    fn pause(&mut self, sink: &mut Sink) {
        for mut report in std::mem::take(&mut self.unnamed) {
            self.apply_true_names(&mut report);
            sink.report(&report);
        }
        let mut open = std::mem::take(&mut self.open);
        let mut scripts = std::mem::take(&mut self.scripts);
        for report in open.values_mut().chain(scripts.left_open(self.now)) {
            self.apply_true_names(report);
            sink.report_open(report);
        }
        (self.open, self.scripts) = (open, scripts);
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        for call in self.scripts.take_unseen(self.now) {
            self.report_call(call, sink);
        }
        let mut rest: Vec<ObservedCall> =
            self.unnamed.drain(..).chain(self.open.drain().map(|(_, report)| report)).collect();
        rest.sort_by_key(|report| report.started);
        for mut report in rest {
            self.apply_true_names(&mut report);
            sink.report(&report);
        }
        sink.warnings.extend(self.seen.warning());
        Ok(())
    }
}

fn normalized_names(report: &ObservedCall) -> (String, String) {
    (normalize_name(&report.peer), normalize_name(&report.name))
}

/// Whether the command that ran is not the one that the model asked for, because a hook changed it.
fn is_rewritten(requested: &ObservedCall, ran: &ObservedCall) -> bool {
    let lines = tools::command_line(requested).zip(tools::command_line(ran));
    lines.is_some_and(|(requested, ran)| !ran.contains(&requested))
}

//! Codex's rollouts. One call may be there as the model's request, as an event and as the output
//! for the model, or as any one of them. The event has the most detail.

use std::io;
use std::time::Duration;

use hashbrown::HashMap;

use crate::import::event_time::EventTime;
use crate::import::importer::{Format, Importer};
use crate::import::lenient_json::{Fields, Node, quote};
use crate::import::observed::{Arguments, ObservedCall, Outcome, prefix_of, text_of};
use crate::import::scan::{Layout, RawRecord};
use crate::import::seen_ids::SeenCalls;
use crate::import::sink::Sink;
use crate::journal::ReportedOutcomeKind;
use crate::util::json;
use crate::util::text::excerpt;

pub const FORMAT: Format =
    Format { name: CLIENT, layout: Layout::Sequence, detect, new: || Ok(Box::<CodexImporter>::default()) };

const CLIENT: &str = "codex";
/// The built-in tools that change nothing beyond the conversation.
const READ_ONLY_TOOLS: [&str; 14] = [
    "get_goal",
    "grep_files",
    "list_agents",
    "list_dir",
    "list_mcp_resource_templates",
    "list_mcp_resources",
    "read_file",
    "read_mcp_resource",
    "request_user_input",
    "tool_search",
    "view_image",
    "wait",
    "wait_agent",
    "web_search",
];
/// How an output begins if the call was stopped before it reached the tool.
const NOT_SENT_PREFIXES: [&str; 7] = [
    "exec command rejected",
    "patch rejected",
    "rejected by user",
    "user rejected MCP tool call",
    "unsupported call",
    "unsupported custom tool call",
    "failed to parse function arguments",
];

#[derive(Default)]
pub struct CodexImporter {
    now: EventTime,
    open: HashMap<String, ObservedCall>,
    /// The ids of this turn's calls.
    turn: Vec<String>,
    /// Calls that got no answer, and so no event that gives their server's true name.
    unnamed: Vec<ObservedCall>,
    /// The true names of servers and tools, by the model's spelling, which has no hyphens.
    names: HashMap<(String, String), (String, String)>,
    seen: SeenCalls,
    /// The id of the latest call whose first record was its end.
    last_ended_id: String,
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
    fn start_call(&mut self, id: &str, name: &str, arguments: Arguments, sink: &mut Sink) {
        let mut report = ObservedCall::of_tool(CLIENT, name);
        // Early releases put no `mcp__` in front.
        if report.is_built_in
            && let Some((peer, name)) = name.split_once("__")
        {
            report = ObservedCall { peer: peer.into(), name: name.into(), ..ObservedCall::default() };
        }
        report.is_read = report.is_built_in && READ_ONLY_TOOLS.contains(&name);
        report.arguments = arguments;
        report.started = self.now;
        report.source_id = id.into();
        let is_known = self.open.get(id).is_some_and(|open| normalized_names(open) == normalized_names(&report))
            || self.last_ended_id == id;
        if id.is_empty() || (self.seen.add_call(id, &report) && !is_known) {
            self.turn.push(id.into());
            if let Some(displaced) = self.open.insert(id.into(), report) {
                self.report_call(displaced, sink);
            }
        }
    }

    fn report_call(&mut self, mut report: ObservedCall, sink: &mut Sink) {
        match self.names.get(&normalized_names(&report)) {
            Some(names) => (report.peer, report.name) = names.clone(),
            None if !report.is_built_in && report.outcomes.iter().all(|(_, outcome)| outcome.is_no_response()) => {
                return self.unnamed.push(report);
            }
            None => {}
        }
        sink.report(&report);
    }

    fn read_output(&mut self, item: &Fields<'_>, sink: &mut Sink) {
        let id = item.text("call_id");
        let Some(mut report) = self.open.remove(&*id) else { return self.seen.add_unmatched_result(&id) };
        let output = item.any(&["output", "tools"]);
        let outcome = classify_output(output, report.is_built_in);
        if !report.is_built_in && outcome.is_plain_result() {
            report.note = Some("the rollout holds its output, and not whether the tool marked that as an error".into());
        }
        report.was_sent =
            matches!(outcome, Outcome::Reported(ReportedOutcomeKind::TimedOut, _)) || !outcome.is_no_response();
        report.outcomes = vec![(self.now, outcome)];
        self.report_call(report, sink);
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
        let mut report = match self.open.remove(id) {
            Some(requested) if from_event.is_built_in => requested,
            Some(requested) if from_event.arguments.json().is_none() => {
                ObservedCall { arguments: requested.arguments, started: requested.started, ..from_event }
            }
            Some(requested) => ObservedCall { started: requested.started, ..from_event },
            None if self.seen.contains(id) && !id.is_empty() => return,
            None => {
                let time =
                    if self.now.is_estimate { self.now.time } else { self.now.time - elapsed.unwrap_or_default() };
                let report = ObservedCall {
                    started: EventTime { time, is_estimate: self.now.is_estimate || elapsed.is_none(), ..self.now },
                    ..from_event
                };
                self.seen.add_call(id, &report);
                self.last_ended_id = id.into();
                report
            }
        };
        if !report.is_built_in {
            self.names.insert(normalized_names(&report), (report.peer.clone(), report.name.clone()));
        }
        report.was_sent = !matches!(outcome, Outcome::Reported(ReportedOutcomeKind::Quit, _));
        report.outcomes = vec![(self.now, outcome)];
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
            ObservedCall { arguments, is_read: READ_ONLY_TOOLS.contains(&name), ..ObservedCall::of_tool(CLIENT, name) }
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
                        let is_read = is_read || name.contains("_mcp_resource") && READ_ONLY_TOOLS.contains(&&*name);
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
        let from_event = ObservedCall { source_id: id.to_string(), ..from_event };
        if stage == Stage::Begin {
            let report = ObservedCall { started: self.now, ..from_event };
            if self.seen.add_call(&id, &report) && !self.open.contains_key(&*id) {
                self.turn.push(id.to_string());
                self.open.insert(id.into(), report);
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
        if let Some(outcome) = classify_event(item, from_event.is_built_in) {
            self.end_call(&id, from_event, elapsed, outcome, sink);
        } else if !self.seen.contains(&id) {
            self.end_call(&id, from_event, elapsed, Outcome::lost("the rollout does not say how it ended"), sink);
        }
    }

    /// Gives an outcome to the open calls of the turn that has ended. An output may still follow.
    fn end_turn(&mut self, outcome: &Outcome) {
        for id in self.turn.drain(..) {
            let open = self.open.get_mut(&id).filter(|report| report.outcomes.is_empty());
            if let Some(report) = open {
                report.outcomes.push((self.now, outcome.clone()));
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
        if outer == "session_meta" {
            return sink.name_session(&id);
        }
        match &*kind {
            "thread.started" => sink.name_session(&item.text("thread_id")),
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
                sink.report(&ObservedCall {
                    source_id: id.to_string(),
                    arguments,
                    started,
                    outcomes,
                    is_read: true,
                    ..ObservedCall::of_tool(CLIENT, "web_search")
                });
            }
            "function_call_output" | "custom_tool_call_output" | "local_shell_call_output" | "tool_search_output" => {
                self.read_output(&item, sink);
            }
            "item_completed" | "item.completed" | "item_started" | "item.started" => {
                let inner = item.get("item").fields();
                let stage = if kind.ends_with("completed") { Stage::End } else { Stage::Begin };
                self.read_event(&inner.text("type"), &inner, stage, sink);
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

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        let mut rest: Vec<ObservedCall> =
            self.unnamed.drain(..).chain(self.open.drain().map(|(_, report)| report)).collect();
        rest.sort_by_key(|report| report.started);
        for mut report in rest {
            if let Some(names) = self.names.get(&normalized_names(&report)) {
                (report.peer, report.name) = names.clone();
            }
            sink.report(&report);
        }
        sink.warnings.extend(self.seen.warning());
        Ok(())
    }
}

fn normalized_names(report: &ObservedCall) -> (String, String) {
    let normalize = |name: &str| name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    (normalize(&report.peer), normalize(&report.name))
}

/// The outcome that an event reports for its call.
fn classify_event(item: &Fields<'_>, is_built_in: bool) -> Option<Outcome> {
    let result = item.get("result");
    let error = item.get("error");
    let status = item.text("status");
    let fields = result.fields();
    let result = fields.get("Ok").or(result);
    let error = fields.get("Err").or(error.get("message")).or(error);
    let has_failed = status == "failed" || item.get("success").json() == "false";
    let code = item.any(&["exit_code", "exitCode"]).number();
    let output = item.any(&["aggregated_output", "formatted_output", "stdout"]);
    Some(if status == "declined" {
        Outcome::not_sent("its approval was declined")
    } else if error.is_some() {
        classify_error_text(&error.string().unwrap_or(error.json().into()))
    } else if is_built_in && code == Some(124.0) {
        Outcome::timed_out(String::new())
    } else if is_built_in && (code.is_some() || has_failed || status == "completed" || item.has("success")) {
        Outcome::from_content(output, has_failed || code.is_some_and(|code| code != 0.0))
    } else if result.is_object() && (has_failed || result.get("is_error").is_true()) {
        Outcome::from_content(result.get("content"), true)
    } else if result.is_object() {
        Outcome::Result(json::compact(result.json()))
    } else if has_failed {
        Outcome::unclear("it failed, and the rollout does not say how")
    } else if status == "completed" {
        Outcome::success()
    } else {
        return None;
    })
}

/// Classifies an error of Codex's own MCP client, which is never the tool's answer.
fn classify_error_text(text: &str) -> Outcome {
    let coded = text.split_once("Mcp error: ").and_then(|(_, rest)| rest.split_once(':'));
    let code = coded.and_then(|(code, _)| code.parse().ok());
    // The first lines name the tool, and a tool may be named `set_timeout`.
    let cause = coded.or_else(|| text.rsplit_once("Caused by:")).map_or(text, |(_, cause)| cause).trim();
    if NOT_SENT_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
        not_sent(text)
    } else if code.is_some() {
        Outcome::from_error_text(code, cause).unwrap_or_else(|| Outcome::text(text, true))
    } else {
        Outcome::from_client_error(cause, format!("Codex reported an error ({})", excerpt(cause)))
    }
}

fn not_sent(text: &str) -> Outcome {
    Outcome::not_sent(format!("Codex stopped it first ({})", excerpt(text)))
}

/// Classifies the output that was given to the model.
fn classify_output(output: Node<'_>, is_built_in: bool) -> Outcome {
    let text = text_of(output.get("content").or(output));
    // The output may be JSON in a string, and either may be under a heading of a few lines.
    let (heading, body) =
        text.split_once("Output:\n").filter(|(heading, _)| heading.len() < 200).unwrap_or(("", &text));
    let inner = Node::parse(body);
    let wrapped = Node::parse(body).fields();
    let blocks = Some(text_of(wrapped.get("content").or(inner))).filter(|blocks| !is_built_in && !blocks.is_empty());
    let start = prefix_of(blocks.as_deref().unwrap_or(body));
    let stated = heading.lines().chain(prefix_of(&text).lines().take(1)).find_map(|line| {
        line.strip_prefix("Exit code: ").or(line.strip_prefix("Process exited with code "))?.trim().parse().ok()
    });
    let code = if is_built_in { wrapped.get("metadata").get("exit_code").number().or(stated) } else { None };
    let is_aborted = |line: &str| line == "aborted" || line.starts_with("aborted by user");
    let is_refused = |text: &str| NOT_SENT_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
    let client_errors = ["tool call error", "tool call failed", "err: ", "timed out awaiting", "user cancelled"];
    if code.is_none() && (is_refused(prefix_of(&text)) || !is_built_in && is_refused(start)) {
        not_sent(start)
    } else if start.len() < 100 && start.lines().any(is_aborted) {
        Outcome::quit(excerpt(start))
    } else if code == Some(124.0) || is_built_in && code != Some(0.0) && start.starts_with("command timed out") {
        Outcome::timed_out(String::new())
    } else if !is_built_in && client_errors.iter().any(|prefix| start.starts_with(prefix)) {
        classify_error_text(start)
    } else {
        let failures = [
            "apply_patch verification failed",
            "execution error",
            "exec_command failed",
            "write_stdin failed",
            "failed ",
            "Script failed",
        ];
        let has_failed = code.is_some_and(|code| code != 0.0)
            || is_built_in && failures.iter().any(|prefix| text.starts_with(prefix))
            || output.get("success").json() == "false"
            || wrapped.get("isError").is_true();
        let inner = if wrapped.has("metadata") { wrapped.get("output").string() } else { None };
        match inner {
            Some(inner) => Outcome::text(&inner, has_failed),
            None if text.is_empty() => Outcome::from_content(output, has_failed),
            None => Outcome::text(&text, has_failed),
        }
    }
}

//! Claude Code's transcripts. They hold what the model was told, so a timeout is only a text.

use std::io;
use std::time::Duration;

use hashbrown::HashMap;

use crate::import::event_time::EventTime;
use crate::import::importer::{Format, Importer};
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::{Arguments, ObservedCall, Outcome, prefix_of, text_of};
use crate::import::scan::{Layout, RawRecord};
use crate::import::seen_ids::SeenCalls;
use crate::import::sink::Sink;
use crate::journal::ReportedOutcomeKind;
use crate::util::text::excerpt;

pub const FORMAT: Format =
    Format { name: CLIENT, layout: Layout::Sequence, detect, new: || Ok(Box::<ClaudeImporter>::default()) };

const CLIENT: &str = "claude-code";
const MAX_TURN_SPAN: Duration = Duration::from_secs(1);
/// The built-in tools that change nothing beyond the conversation.
const READ_ONLY_TOOLS: [&str; 25] = [
    "AgentOutputTool",
    "AskUserQuestion",
    "BashOutput",
    "CronList",
    "EnterPlanMode",
    "ExitPlanMode",
    "Glob",
    "Grep",
    "LS",
    "LSP",
    "ListMcpResourcesTool",
    "NotebookRead",
    "Read",
    "ReadMcpResourceTool",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TodoRead",
    "ToolSearch",
    "View",
    "WebFetch",
    "WebSearch",
    "exit_plan_mode",
    "web_fetch",
    "web_search",
];
/// How a result begins if the call was stopped before it reached the tool.
const NOT_SENT_PREFIXES: [&str; 4] = [
    "<tool_use_error>InputValidationError",
    "<tool_use_error>Error: No such tool available",
    "Claude requested permissions to ",
    "PreToolUse:",
];
/// How a result begins if the user stopped the call, which may have been running by then.
const INTERRUPTED_PREFIXES: [&str; 6] = [
    "The user doesn't want to proceed",
    "The user doesn't want to take this action",
    "User rejected tool use",
    "[Request interrupted by user",
    "[Tool call interrupted",
    "Interrupted by user",
];

struct OpenCall {
    report: ObservedCall,
    /// The notice that the call was moved to the background, which names its task.
    background_notice: Option<String>,
}

/// The latest turn of the model, in the main conversation or in a subagent's.
#[derive(Default)]
struct Turn {
    message: String,
    began: EventTime,
    calls: Vec<String>,
}

#[derive(Default)]
pub struct ClaudeImporter {
    now: EventTime,
    open: HashMap<String, OpenCall>,
    turns: HashMap<String, Turn>,
    /// The calls that were moved to the background.
    background: Vec<String>,
    seen: SeenCalls,
}

fn detect(record: &Fields<'_>, _head: &str) -> bool {
    match &*record.text("type") {
        "user" | "assistant" if record.has("message") => true,
        "file-history-snapshot" | "queue-operation" => true,
        _ => record.has("leafUuid") || record.has("isSidechain"),
    }
}

impl ClaudeImporter {
    fn start_call(&mut self, block: &Fields<'_>, thread: Option<&str>, sink: &mut Sink) {
        let id = block.text("id");
        let name = block.text("name");
        let server = block.text("server_name");
        let mut report = if server.is_empty() {
            ObservedCall::of_tool(CLIENT, &name)
        } else {
            ObservedCall { peer: server.into(), name: name.to_string(), ..ObservedCall::default() }
        };
        report.is_read = report.is_built_in && READ_ONLY_TOOLS.contains(&&*name);
        report.arguments = Arguments::of(block.get("input"));
        report.started = self.now;
        report.source_id = id.to_string();
        // A resumed session copies earlier lines, and a message may be written again as it grows.
        let is_copy = !self.seen.add_call(&id, &report)
            || self.open.get(&*id).is_some_and(|open| open.report.name == report.name);
        if is_copy && !id.is_empty() {
            let open =
                self.open.get_mut(&*id).filter(|open| open.report.arguments.json().is_none_or(|json| json == "{}"));
            if let Some(open) = open {
                open.report.arguments = report.arguments.clone();
            }
            return;
        }
        if let Some(thread) = thread {
            self.turns.entry_ref(thread).or_default().calls.push(id.to_string());
        }
        if let Some(displaced) = self.open.insert(id.into(), OpenCall { report, background_notice: None }) {
            sink.report(&displaced.report);
        }
    }

    fn finish_call(&mut self, block: &Fields<'_>, line: &Fields<'_>, sink: &mut Sink) {
        let id = block.text("tool_use_id");
        let Some(OpenCall { mut report, .. }) = self.open.remove(&*id) else {
            return self.seen.add_unmatched_result(&id);
        };
        let text = text_of(block.get("content"));
        let start = prefix_of(&text);
        report.outcomes.clear();
        if !report.is_built_in && start.contains("is still running after") && start.contains("moved to the background")
        {
            report.note = Some("it was moved to the background".into());
            report.was_sent = true;
            self.background.push(id.to_string());
            self.open.insert(id.into(), OpenCall { report, background_notice: Some(start.into()) });
            return;
        }
        if start.starts_with("<persisted-output>") {
            report.note = Some("the transcript holds only the start of its result".into());
        }
        let outcome = classify_result(block, line, start, report.is_built_in);
        report.was_sent =
            !matches!(outcome, Outcome::Reported(ReportedOutcomeKind::Quit | ReportedOutcomeKind::Lost, _));
        report.outcomes.push((self.now, outcome));
        sink.report(&report);
    }

    /// Gives an outcome to the open calls of a thread's last turn, once its conversation has gone on. A result may still follow.
    fn end_turn(&mut self, thread: &str, outcome: &Outcome) {
        let Some(turn) = self.turns.get_mut(thread) else { return };
        for id in turn.calls.drain(..) {
            let open = self
                .open
                .get_mut(&id)
                .filter(|open| open.background_notice.is_none() && open.report.outcomes.is_empty());
            if let Some(open) = open {
                open.report.outcomes.push((self.now, outcome.clone()));
            }
        }
    }

    /// Ends the background calls that the `<task-notification>` elements in a text report on.
    fn apply_task_notifications(&mut self, text: &str, sink: &mut Sink) {
        for notice in text.split("<task-notification>").skip(1) {
            let tag = |name: &str| {
                let rest = notice.split_once(&format!("<{name}>"))?.1;
                Some(rest.split_once(&format!("</{name}>"))?.0.trim()).filter(|text| !text.is_empty())
            };
            let names_task = |background_notice: &str| {
                background_notice
                    .split(|c: char| !c.is_alphanumeric() && !"-_".contains(c))
                    .any(|word| Some(word) == tag("task-id"))
            };
            let is_notified = |id: &String| {
                tag("tool-use-id") == Some(id)
                    || self.open.get(id).and_then(|open| open.background_notice.as_deref()).is_some_and(names_task)
            };
            let summary = tag("result").or(tag("summary")).unwrap_or_default();
            let outcome = match tag("status") {
                Some("completed") => Outcome::text(summary, false),
                Some("failed") => classify_error_text(summary).unwrap_or_else(|| Outcome::text(summary, true)),
                Some("killed" | "stopped" | "cancelled") => Outcome::quit(excerpt(summary)),
                _ => continue,
            };
            let id = self.background.iter().position(is_notified).map(|at| self.background.remove(at));
            if let Some(OpenCall { mut report, .. }) = id.and_then(|id| self.open.remove(&id)) {
                report.outcomes.push((self.now, outcome));
                sink.report(&report);
            }
        }
    }
}

impl Importer for ClaudeImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, line: Fields<'_>, sink: &mut Sink) {
        self.now = self.now.next(line.get("timestamp").time());
        sink.name_session(&line.any(&["sessionId", "session_id"]).text());
        let kind = line.text("type");
        let message = line.get("message").fields();
        let content = message.get("content");
        if !self.background.is_empty() && kind != "assistant" {
            self.apply_task_notifications(
                &text_of(content.or(line.get("content")).or(line.get("attachment").get("prompt"))),
                sink,
            );
        }
        if kind != "user" && kind != "assistant" {
            return;
        }
        // Early releases mix all subagents into one file, with nothing to tell their turns apart.
        let thread = line.any(&["agentId", "parent_tool_use_id"]).text();
        let thread = Some(&*thread).filter(|id| !id.is_empty() || !line.get("isSidechain").is_true());
        let blocks: Vec<Fields<'_>> = content.items().into_iter().map(Node::fields).collect();
        let is_result = |block: &Fields<'_>| block.text("type").ends_with("tool_result");
        let lost = || Outcome::lost("the conversation went on without its result");
        match thread {
            Some(thread) if kind == "assistant" => {
                let id = message.text("id");
                let turn = self.turns.entry_ref(thread).or_default();
                // Where messages have no ids, the calls of one turn are written together.
                let is_later = id.is_empty() && self.now > turn.began.after(MAX_TURN_SPAN);
                if turn.message != id || is_later || turn.calls.is_empty() {
                    turn.began = self.now;
                    self.end_turn(thread, &lost());
                    // This line's calls come after that end, so one of them can be a retry.
                    self.now.order = self.now.order.saturating_add(1);
                    self.turns.entry_ref(thread).or_default().message = id.into();
                }
            }
            Some(thread) if !blocks.iter().any(is_result) && !line.get("isMeta").is_true() => {
                let outcome = if text_of(content).starts_with("[Request interrupted by user") {
                    Outcome::quit("the user interrupted it")
                } else {
                    lost()
                };
                self.end_turn(thread, &outcome);
            }
            _ => {}
        }
        // The line's other fields can be tied to a result only if the line has exactly one result.
        let beside =
            if blocks.iter().filter(|block| is_result(block)).count() == 1 { &line } else { &Fields::default() };
        for block in &blocks {
            if is_result(block) {
                self.finish_call(block, beside, sink);
            } else if block.text("type").ends_with("tool_use") {
                self.start_call(block, thread, sink);
            }
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        let mut open: Vec<(String, OpenCall)> = self.open.drain().collect();
        open.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (_, call) in &open {
            sink.report(&call.report);
        }
        sink.warnings.extend(self.seen.warning());
        Ok(())
    }
}

fn classify_result(block: &Fields<'_>, line: &Fields<'_>, start: &str, is_built_in: bool) -> Outcome {
    let content = block.get("content");
    let denial = line.text("toolDenialKind");
    let is_error = block.get("is_error").is_true() || content.get("type").text().ends_with("_error");
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| start.starts_with(prefix));
    let is_denied = denial == "permission-rule" || line.get("permissionDecision").get("decision").text() == "reject";
    let is_forbidden = begins(&["Permission to use ", "Permission for this action "]) && start.contains("denied");
    // The shell's own message comes before the command's output, which may be anything.
    let heading =
        |prefix: &str| start.lines().take(2).any(|line| line.trim_start_matches("Error: ").starts_with(prefix));
    if is_error && (is_denied || is_forbidden || begins(&NOT_SENT_PREFIXES)) && denial != "interrupted" {
        Outcome::not_sent(format!("Claude Code stopped it first ({})", excerpt(start)))
    } else if (is_error || start.len() < 64) && begins(&INTERRUPTED_PREFIXES) || !denial.is_empty() {
        Outcome::quit("it was refused or interrupted, and the transcript does not show whether it had begun")
    } else if is_error && (heading("Command timed out") || heading("<error>Command timed out")) {
        Outcome::timed_out(excerpt(start))
    } else if line.get("toolUseResult").get("interrupted").is_true()
        || is_error && heading("[Request interrupted by user")
    {
        Outcome::quit("it was interrupted while it ran")
    } else if begins(&["<tool_use_error>Sibling tool call", "<tool_use_error>Cancelled", "[Tool result missing"]) {
        Outcome::lost(format!("Claude Code dropped it ({})", excerpt(start)))
    } else if !is_built_in && (is_error || begins(&["MCP error -", "Error: MCP error -"])) {
        // Some releases leave out `is_error` on the client's own errors.
        classify_error_text(start).unwrap_or_else(|| Outcome::from_content(content, true))
    } else {
        Outcome::from_content(content, is_error)
    }
}

/// Classifies the text of an MCP call's error. Returns `None` for the tool's own error.
fn classify_error_text(text: &str) -> Option<Outcome> {
    let coded = text.split_once("MCP error ").and_then(|(_, rest)| rest.split_once(':'));
    Outcome::from_error_text(
        coded.and_then(|(code, _)| code.parse().ok()),
        coded.map_or(text, |(_, message)| message.trim()),
    )
}

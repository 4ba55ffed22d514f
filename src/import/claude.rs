//! Claude Code's transcripts. They hold what the model was told, so a timeout is only a text.

use std::io;
use std::time::Duration;

use hashbrown::HashMap;

use super::Reading;
use super::lenient_json::{Fields, Node};
use super::scan::RawRecord;
use super::seen_ids::SeenCalls;
use super::sink::{EventTime, Sink};
use super::synthesize::{Arguments, ObservedCall, Outcome, prefix_of, text_of};
use crate::journal::ReportedOutcomeKind;
use crate::util::text::excerpt;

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
/// How it begins if the user stopped the call, which may have been running by then.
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
    /// What it was answered with when it was moved to the background, which names its task.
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

impl ClaudeImporter {
    fn start_call(&mut self, block: &Fields<'_>, thread: Option<&str>, sink: &mut Sink) {
        let (id, name, server) = (block.text("id"), block.text("name"), block.text("server_name"));
        let mut report = match server.is_empty() {
            true => ObservedCall::of_tool(CLIENT, &name),
            false => ObservedCall { peer: server.into(), name: name.to_string(), ..ObservedCall::default() },
        };
        report.is_read = report.is_built_in && READ_ONLY_TOOLS.contains(&&*name);
        (report.arguments, report.started) = (Arguments::of(block.get("input")), self.now);
        // A resumed session copies earlier lines, and a message may be written again as it grows.
        let is_copy =
            !self.seen.add_call(&id, &report) || self.open.get(&*id).is_some_and(|it| it.report.name == report.name);
        if is_copy && !id.is_empty() {
            let open = self.open.get_mut(&*id).filter(|it| it.report.arguments.json().is_none_or(|json| json == "{}"));
            open.into_iter().for_each(|open| open.report.arguments = report.arguments.clone());
            return;
        }
        thread.into_iter().for_each(|thread| self.turns.entry_ref(thread).or_default().calls.push(id.to_string()));
        let displaced = self.open.insert(id.into(), OpenCall { report, background_notice: None });
        displaced.into_iter().for_each(|open| sink.report(&open.report));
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
            (report.note, report.was_sent) = (Some("it was moved to the background".into()), true);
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

    /// The conversation has gone on, so nobody waits for the calls of its last turn. A result may still turn up.
    fn end_turn(&mut self, thread: &str, outcome: &Outcome) {
        for id in self.turns.get_mut(thread).into_iter().flat_map(|turn| turn.calls.drain(..)) {
            let open =
                self.open.get_mut(&id).filter(|it| it.background_notice.is_none() && it.report.outcomes.is_empty());
            open.into_iter().for_each(|open| open.report.outcomes.push((self.now, outcome.clone())));
        }
    }

    /// Takes in any news of calls that were moved to the background.
    fn apply_task_notifications(&mut self, text: &str, sink: &mut Sink) {
        for notice in text.split("<task-notification>").skip(1) {
            let tag = |name: &str| {
                let rest = notice.split_once(&format!("<{name}>"))?.1;
                Some(rest.split_once(&format!("</{name}>"))?.0.trim()).filter(|text| !text.is_empty())
            };
            let names_task = |receipt: &str| {
                receipt.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).any(|it| Some(it) == tag("task-id"))
            };
            let is_its = |id: &String| {
                tag("tool-use-id") == Some(id)
                    || self.open.get(id).and_then(|it| it.background_notice.as_deref()).is_some_and(names_task)
            };
            let said = tag("result").or(tag("summary")).unwrap_or_default();
            let outcome = match tag("status") {
                Some("completed") => Outcome::text(said, false),
                Some("failed") => classify_error_text(said).unwrap_or_else(|| Outcome::text(said, true)),
                Some("killed" | "stopped" | "cancelled") => Outcome::Reported(ReportedOutcomeKind::Quit, excerpt(said)),
                _ => continue,
            };
            let id = self.background.iter().position(is_its).map(|at| self.background.remove(at));
            if let Some(OpenCall { mut report, .. }) = id.and_then(|id| self.open.remove(&id)) {
                report.outcomes.push((self.now, outcome));
                sink.report(&report);
            }
        }
    }
}

impl Reading for ClaudeImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, line: Fields<'_>, sink: &mut Sink) {
        self.now = self.now.next(line.get("timestamp").time());
        sink.name_session(&line.any(&["sessionId", "session_id"]).text());
        let (kind, message) = (line.text("type"), line.get("message").fields());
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
        let thread = Some(&*thread).filter(|it| !it.is_empty() || !line.get("isSidechain").is_true());
        let blocks: Vec<Fields<'_>> = content.items().into_iter().map(Node::fields).collect();
        let is_result = |block: &Fields<'_>| block.text("type").ends_with("tool_result");
        let lost =
            || Outcome::Reported(ReportedOutcomeKind::Lost, "the conversation went on without its result".into());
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
                let is_interrupt = text_of(content).starts_with("[Request interrupted by user");
                let quit = is_interrupt
                    .then(|| Outcome::Reported(ReportedOutcomeKind::Quit, "the user interrupted it".into()));
                self.end_turn(thread, &quit.unwrap_or_else(lost));
            }
            _ => {}
        }
        // What a line says beside its blocks can be tied to a result only if there is just one.
        let beside = if blocks.iter().filter(|it| is_result(it)).count() == 1 { &line } else { &Fields::default() };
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
        open.iter().for_each(|(_, open)| sink.report(&open.report));
        sink.warnings.extend(self.seen.warning());
        Ok(())
    }
}

fn classify_result(block: &Fields<'_>, line: &Fields<'_>, start: &str, is_built_in: bool) -> Outcome {
    let (content, denial) = (block.get("content"), line.text("toolDenialKind"));
    let is_error = block.get("is_error").is_true() || content.get("type").text().ends_with("_error");
    let begins = |signs: &[&str]| signs.iter().any(|sign| start.starts_with(sign));
    let is_denied = denial == "permission-rule" || line.get("permissionDecision").get("decision").text() == "reject";
    let is_forbidden = begins(&["Permission to use ", "Permission for this action "]) && start.contains("denied");
    // A shell's own words come before the command's, which may be anything.
    let heading = |sign: &str| start.lines().take(2).any(|line| line.trim_start_matches("Error: ").starts_with(sign));
    match () {
        () if is_error && (is_denied || is_forbidden || begins(&NOT_SENT_PREFIXES)) && denial != "interrupted" => {
            Outcome::Reported(
                ReportedOutcomeKind::NotSent,
                format!("Claude Code stopped it first ({})", excerpt(start)),
            )
        }
        () if (is_error || start.len() < 64) && begins(&INTERRUPTED_PREFIXES) || !denial.is_empty() => {
            Outcome::Reported(
                ReportedOutcomeKind::Quit,
                "it was refused or interrupted, and the transcript does not show whether it had begun".into(),
            )
        }
        () if is_error && (heading("Command timed out") || heading("<error>Command timed out")) => {
            Outcome::Reported(ReportedOutcomeKind::TimedOut, excerpt(start))
        }
        () if line.get("toolUseResult").get("interrupted").is_true()
            || is_error && heading("[Request interrupted by user") =>
        {
            Outcome::Reported(ReportedOutcomeKind::Quit, "it was interrupted while it ran".into())
        }
        () if begins(&["<tool_use_error>Sibling tool call", "<tool_use_error>Cancelled", "[Tool result missing"]) => {
            Outcome::Reported(ReportedOutcomeKind::Lost, format!("Claude Code dropped it ({})", excerpt(start)))
        }
        // Some releases leave out `is_error` on the client's own errors.
        () if !is_built_in && (is_error || begins(&["MCP error -", "Error: MCP error -"])) => {
            classify_error_text(start).unwrap_or_else(|| Outcome::from_content(content, true))
        }
        () => Outcome::from_content(content, is_error),
    }
}

/// What the text of an MCP call's error shows, unless it is simply the tool's own.
fn classify_error_text(text: &str) -> Option<Outcome> {
    let coded = text.split_once("MCP error ").and_then(|(_, rest)| rest.split_once(':'));
    Outcome::from_error_text(
        coded.and_then(|(code, _)| code.parse().ok()),
        coded.map_or(text, |(_, message)| message.trim()),
    )
}

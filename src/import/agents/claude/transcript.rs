//! Claude Code's transcripts, with those of its subagents.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hashbrown::HashMap;

use super::conversation::{self, element};
use super::outcome::{self, TaskState, ToolResult};
use super::{NAME, sessions, tools};
use crate::import::agents::subagents::Subagents;
use crate::import::agents::{ToolAction, files};
use crate::import::event_time::EventTime;
use crate::import::importer::{Format, Importer};
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::{Arguments, ObservedCall, Outcome, prefix_of, text_of};
use crate::import::scan::{Layout, RawRecord};
use crate::import::seen_ids::SeenCalls;
use crate::import::sink::Sink;
use crate::journal::{AgentSession, MessagePart, ThreadId, TokenCounts};

pub const FORMAT: Format =
    Format { name: NAME, layout: Layout::Sequence, detect, new: || Ok(Box::<ClaudeImporter>::default()) };

const MAX_TURN_SPAN: Duration = Duration::from_secs(1);
/// Stands for the subagents of early releases, whose lines name no agent.
const SIDECHAIN: &str = "sidechain";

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
    usage: TokenCounts,
}

/// Where a line belongs.
struct Place {
    thread: ThreadId,
    /// The call that started the thread.
    parent: Option<String>,
}

#[derive(Default)]
pub struct ClaudeImporter {
    now: EventTime,
    session: AgentSession,
    directory: String,
    open: HashMap<String, OpenCall>,
    turns: HashMap<ThreadId, Turn>,
    /// The calls that were moved to the background.
    background: Vec<String>,
    seen: SeenCalls,
    subagents: Subagents,
    /// The agent of the companion that is being read.
    companion: Option<String>,
    /// The agent of a subagent's file that was opened by itself, and whose thread is then the main one.
    own_agent: Option<String>,
    /// The size of the context before the compaction whose summary comes next.
    compacted_tokens: Option<u64>,
}

fn detect(record: &Fields<'_>, head: &str) -> bool {
    let is_transcript = match &*record.text("type") {
        "user" | "assistant" if record.has("message") => true,
        "file-history-snapshot" | "queue-operation" => true,
        _ => record.has("leafUuid") || record.has("isSidechain"),
    };
    // Qwen Code has the same envelope, around Gemini's parts.
    let has_parts = |line: &str| line.contains("\"parts\"") && Node::parse(line).get("message").get("parts").is_some();
    is_transcript && !record.get("message").get("parts").is_some() && !head.lines().take(50).any(has_parts)
}

impl ClaudeImporter {
    fn read_line(&mut self, line: &Fields<'_>, agent: &str, sink: &mut Sink) {
        let kind = line.text("type");
        let message = line.get("message").fields();
        let content = message.get("content");
        if !self.background.is_empty() && kind != "assistant" {
            let text = text_of(content.or(line.get("content")).or(line.get("attachment").get("prompt")));
            self.apply_task_notifications(&text, sink);
        }
        let thread = ThreadId(if Some(agent) == self.own_agent.as_deref() { String::new() } else { agent.into() });
        if kind != "user" && kind != "assistant" {
            return self.read_other(&kind, line, &thread, sink);
        }
        let prompt = if kind == "user" && !thread.is_main() { text_of(content) } else { "".into() };
        let place = Place { parent: self.subagents.enter(&thread, self.now, &prompt, sink), thread };
        let blocks: Vec<Fields<'_>> = content.items().into_iter().map(Node::fields).collect();
        let is_result = |block: &Fields<'_>| block.text("type").ends_with("tool_result");
        // A resumed session copies earlier lines, and a subagent's line may be in two files.
        let uuid = line.text("uuid");
        let is_new = uuid.is_empty() || self.seen.add_message((&uuid, content.json().len()));
        if kind == "assistant" && is_new {
            self.read_reply(line, &message, &place.thread, sink);
        } else if is_new && !blocks.iter().any(is_result) {
            self.read_prompt(line, &text_of(content), &place.thread, sink);
        }
        // The line's other fields can be tied to a result only if the line has exactly one result.
        let is_single = blocks.iter().filter(|block| is_result(block)).count() == 1;
        let beside = if is_single { line } else { &Fields::default() };
        for block in &blocks {
            if is_result(block) {
                self.finish_call(block, beside, sink);
            } else if block.text("type").ends_with("tool_use") {
                self.start_call(block, &place, sink);
            } else if kind == "assistant"
                && is_new
                && let Some(part) = conversation::of_assistant(line, block)
            {
                sink.report_message(self.now, &place.thread, part);
            }
        }
    }

    fn read_other(&mut self, kind: &str, line: &Fields<'_>, thread: &ThreadId, sink: &mut Sink) {
        match kind {
            "progress" => {
                let data = line.get("data").fields();
                let (agent, inner) = (data.text("agentId"), data.get("message").fields());
                let parent = line.text("parentToolUseID");
                let agent = if agent.is_empty() { &parent } else { &agent };
                if inner.has("message") && inner.text("type") != "progress" {
                    self.subagents.link(agent, &parent);
                    self.now = self.now.next(inner.get("timestamp").or(line.get("timestamp")).time());
                    self.read_line(&inner, agent, sink);
                }
            }
            "attachment" => {
                self.apply_rewrite(&line.get("attachment").fields());
                if let Some(part) = conversation::of_attachment(line) {
                    sink.report_message(self.now, thread, part);
                }
            }
            "system" if line.text("subtype") == "compact_boundary" => {
                self.compacted_tokens =
                    Some(line.get("compactMetadata").get("preTokens").count()).filter(|count| *count > 0);
            }
            "custom-title" | "ai-title" => {
                let title = line.any(&["customTitle", "aiTitle"]).text().into();
                sink.report_session(self.now, AgentSession { title, ..self.session.clone() });
            }
            _ => {}
        }
    }

    fn read_reply(&mut self, line: &Fields<'_>, message: &Fields<'_>, thread: &ThreadId, sink: &mut Sink) {
        let id = message.text("id");
        let turn = self.turns.entry(thread.clone()).or_default();
        // Where messages have no ids, the calls of one turn are written together.
        let is_later = id.is_empty() && (turn.calls.is_empty() || self.now > turn.began.after(MAX_TURN_SPAN));
        if turn.message != id || is_later {
            (turn.began, turn.message, turn.usage) = (self.now, id.to_string(), TokenCounts::default());
            self.end_turn(thread, &Outcome::lost("the conversation went on without its result"));
            // This line's calls come after that end, so one of them can be a retry.
            self.now.order = self.now.order.saturating_add(1);
            if !line.get("isApiErrorMessage").is_true() && (id.is_empty() || self.seen.add_message((thread, &id))) {
                sink.report_message(self.now, thread, MessagePart::Turn { model: message.text("model").into() });
            }
        }
        let turn = self.turns.entry(thread.clone()).or_default();
        if let Some(usage) = conversation::usage(message.get("usage")).filter(|usage| *usage != turn.usage) {
            turn.usage = usage;
            sink.report_message(self.now, thread, MessagePart::Usage(usage));
        }
        if let Some(text) = message.get("content").string() {
            sink.report_message(self.now, thread, MessagePart::Text { text: text.into() });
        }
    }

    fn read_prompt(&mut self, line: &Fields<'_>, text: &str, thread: &ThreadId, sink: &mut Sink) {
        if !line.get("isMeta").is_true() {
            let outcome = if text.starts_with("[Request interrupted by user") {
                Outcome::quit("the user interrupted it")
            } else {
                Outcome::lost("the conversation went on without its result")
            };
            self.end_turn(thread, &outcome);
        }
        let part = match conversation::of_user(line, text) {
            Some(MessagePart::Compaction { summary, .. }) => {
                MessagePart::Compaction { summary, tokens_before: self.compacted_tokens.take() }
            }
            Some(part) if thread.is_main() || self.seen.add_message((thread, text)) => part,
            _ => return,
        };
        sink.report_message(self.now, thread, part);
    }

    fn start_call(&mut self, block: &Fields<'_>, place: &Place, sink: &mut Sink) {
        let id = block.text("id");
        let name = block.text("name");
        let server = block.text("server_name");
        let named = if server.is_empty() {
            ObservedCall::of_tool(NAME, &name)
        } else {
            ObservedCall { peer: server.into(), name: name.to_string(), ..ObservedCall::default() }
        };
        let report = ObservedCall {
            arguments: Arguments::of(block.get("input")),
            started: self.now,
            source_id: id.to_string(),
            thread: place.thread.clone(),
            parent: place.parent.clone(),
            directory: self.directory.clone(),
            ..named
        };
        // A resumed session copies earlier lines, and a message may be written again as it grows.
        let is_in_both_files = self.companion.is_some() && self.seen.contains_message((&place.thread, "call", &id));
        let is_copy = is_in_both_files
            || !self.seen.add_call(&id, &report)
            || self.open.get(&*id).is_some_and(|open| open.report.name == report.name);
        if is_copy && !id.is_empty() {
            let open =
                self.open.get_mut(&*id).filter(|open| open.report.arguments.json().is_none_or(|json| json == "{}"));
            if let Some(open) = open {
                open.report.arguments = report.arguments.clone();
            }
            return;
        }
        if self.companion.is_none() && !place.thread.is_main() {
            self.seen.add_message((&place.thread, "call", &id));
        }
        if report.is_built_in
            && let ToolAction::Subagent { .. } = tools::action(&name, "{}")
        {
            let input = block.get("input").fields();
            let title = input.any(&["subagent_type", "description"]).text().into();
            self.subagents.add_call(&id, self.now, title, &input.text("prompt"));
        }
        // Nothing tells the turns of such subagents apart.
        if place.thread.0 != SIDECHAIN {
            self.turns.entry(place.thread.clone()).or_default().calls.push(id.to_string());
        }
        if let Some(displaced) = self.open.insert(id.into(), OpenCall { report, background_notice: None }) {
            sink.report(&displaced.report);
        }
    }

    /// Gives a call the arguments that a hook has put in place of the model's.
    fn apply_rewrite(&mut self, attachment: &Fields<'_>) {
        let printed = attachment.text("stdout");
        let input = Node::parse(&printed).get("hookSpecificOutput").get("updatedInput");
        if let Some(open) = self.open.get_mut(&*attachment.text("toolUseID")).filter(|_| input.is_object()) {
            open.report.arguments = Arguments::of(input);
            open.report.note = Some("a hook rewrote its arguments".into());
        }
    }

    fn finish_call(&mut self, block: &Fields<'_>, line: &Fields<'_>, sink: &mut Sink) {
        let id = block.text("tool_use_id");
        let Some(OpenCall { mut report, background_notice }) = self.open.remove(&*id) else {
            return self.seen.add_unmatched_result(&id);
        };
        let content = block.get("content");
        let is_rejected = line.get("permissionDecision").get("decision").text() == "reject";
        let denial = line.text("toolDenialKind");
        let result = ToolResult {
            content,
            is_error: block.get("is_error").is_true() || content.get("type").text().ends_with("_error"),
            details: if report.is_built_in { line.get("toolUseResult").fields() } else { Fields::default() },
            denial: if is_rejected && denial != "interrupted" { "reject" } else { &denial },
        };
        self.subagents.link(&result.details.text("agentId"), &id);
        if let Some(notice) = result.background_notice(&report).or(background_notice) {
            report.end(self.now, Outcome::backgrounded());
            if !self.background.iter().any(|known| *known == id) {
                self.background.push(id.to_string());
            }
            self.open.insert(id.into(), OpenCall { report, background_notice: Some(notice) });
            return;
        }
        if prefix_of(&text_of(content)).starts_with("<persisted-output>") {
            report.note = Some("the transcript holds only the start of its result".into());
        }
        report.end(self.now, result.outcome(&report));
        sink.report(&report);
        self.apply_task_output(&result.details, sink);
    }

    /// Gives an outcome to the open calls of a thread's last turn, once its conversation has gone on. A result may still follow.
    fn end_turn(&mut self, thread: &ThreadId, outcome: &Outcome) {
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
            let field = |name: &str| element(notice, name).unwrap_or_default();
            let summary = element(notice, "result").unwrap_or(field("summary"));
            let state = TaskState { status: field("status"), summary, output: "" };
            self.end_background_call([field("tool-use-id"), field("task-id")], &state, sink);
        }
    }

    /// Ends a background call whose state the model has asked for.
    fn apply_task_output(&mut self, details: &Fields<'_>, sink: &mut Sink) {
        let nested = details.get("task").fields();
        let task = if nested.has("status") { &nested } else { details };
        let summary = format!("exit code {}", task.text("exitCode"));
        let summary =
            if task.get("exitCode").is_some() { summary.into() } else { task.any(&["result", "output"]).text() };
        let output = ["output", "stdout", "stderr"].map(|name| task.text(name)).join("\n");
        let state = TaskState { status: &task.text("status"), summary: &summary, output: output.trim() };
        self.end_background_call(["", &task.any(&["task_id", "shellId"]).text()], &state, sink);
    }

    fn end_background_call(&mut self, [call, task]: [&str; 2], state: &TaskState<'_>, sink: &mut Sink) {
        let names_task = |notice: &str| {
            !task.is_empty()
                && notice.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).any(|word| word == task)
        };
        let is_named = |id: &String| {
            id == call || self.open.get(id).and_then(|open| open.background_notice.as_deref()).is_some_and(names_task)
        };
        let Some(position) = self.background.iter().position(is_named) else { return };
        let open = self.open.get(&self.background[position]);
        let Some(outcome) = open.and_then(|open| outcome::of_task(&open.report, state)) else {
            return;
        };
        if let Some(OpenCall { mut report, .. }) = self.open.remove(&self.background.remove(position)) {
            report.end(self.now, outcome);
            sink.report(&report);
        }
    }
}

impl Importer for ClaudeImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, line: Fields<'_>, sink: &mut Sink) {
        self.now = self.now.next(line.get("timestamp").time());
        let id = line.any(&["sessionId", "session_id"]).text();
        sink.name_session(&id);
        if let Some(directory) = line.get("cwd").string().filter(|directory| *directory != self.directory) {
            self.directory = directory.into();
        }
        let named_agent = line.any(&["agentId", "parent_tool_use_id"]).text();
        let is_sidechain = line.get("isSidechain").is_true();
        let agent = match &self.companion {
            Some(agent) => agent.clone(),
            None if named_agent.is_empty() && is_sidechain => SIDECHAIN.into(),
            None => named_agent.into(),
        };
        self.subagents.link(&agent, &line.text("parent_tool_use_id"));
        if self.session.agent.is_empty() && line.has("message") {
            self.own_agent = (is_sidechain && self.companion.is_none()).then(|| agent.clone());
            let id = sink.session.clone().unwrap_or_default();
            self.session =
                AgentSession { agent: NAME.into(), id, directory: self.directory.clone(), ..AgentSession::default() };
            sink.report_session(self.now, self.session.clone());
        }
        self.read_line(&line, &agent, sink);
    }

    fn companions(&self, path: &Path) -> Vec<PathBuf> {
        sessions::companions(path)
    }

    fn enter_file(&mut self, path: &Path, is_companion: bool) {
        self.companion = is_companion.then(|| files::stem(path).trim_start_matches("agent-").to_owned());
        if let Some(agent) = &self.companion {
            let details = files::read_small(&path.with_extension("meta.json"));
            self.subagents.link(agent, &Node::parse(&details).get("toolUseId").text());
        }
    }

    fn pause(&mut self, sink: &mut Sink) {
        for open in self.open.values_mut() {
            sink.report_open(&mut open.report);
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

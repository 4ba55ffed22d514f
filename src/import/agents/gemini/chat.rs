//! Gemini CLI's chats. A message is written again, whole, each time that it changes.

use std::io;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::{NAME, outcome, sessions, tools};
use crate::import::agents::subagents::Subagents;
use crate::import::agents::{ToolAction, files};
use crate::import::event_time::EventTime;
use crate::import::importer::{Format, Importer};
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::{Arguments, ObservedCall, Outcome, text_of};
use crate::import::scan::{Layout, RawRecord};
use crate::import::seen_ids::SeenCalls;
use crate::import::sink::Sink;
use crate::journal::{AgentSession, MessagePart, ThreadId, TokenCounts};

pub const FORMAT: Format =
    Format { name: NAME, layout: Layout::Sequence, detect, new: || Ok(Box::<GeminiImporter>::default()) };

#[derive(Default)]
pub struct GeminiImporter {
    now: EventTime,
    id: String,
    directory: String,
    /// The thread whose file is being read.
    thread: ThreadId,
    /// By the ids of the message and the call.
    open: HashMap<(String, String), ObservedCall>,
    seen: SeenCalls,
    subagents: Subagents,
}

fn detect(record: &Fields<'_>, _head: &str) -> bool {
    record.has("sessionId") && record.has("projectHash") && record.has("startTime")
}

impl GeminiImporter {
    fn read_message(&mut self, message: &Fields<'_>, sink: &mut Sink) {
        self.now = self.now.next(message.get("timestamp").time());
        let id = message.text("id");
        let text = text_of(message.get("content")).into_owned();
        let parent = self.subagents.enter(&self.thread, self.now, &text, sink);
        let mut parts = Vec::new();
        match &*message.text("type") {
            "user" if text.starts_with("<state_snapshot>") => {
                parts.push(MessagePart::Compaction { summary: text, tokens_before: None });
            }
            "user" if !text.starts_with("<session_context>") => {
                let typed = message.get("displayContent");
                parts.push(MessagePart::Prompt { text: if typed.is_some() { text_of(typed).into() } else { text } });
            }
            "gemini" => {
                parts.push(MessagePart::Turn { model: String::new() });
                let thought = |thought: Node<'_>| {
                    format!("**{}**\n{}", thought.get("subject").text(), thought.get("description").text())
                };
                let thoughts = message.get("thoughts").items().into_iter().map(thought);
                parts.extend(thoughts.map(|text| MessagePart::Thinking { text }));
                parts.push(MessagePart::Text { text });
                parts.extend(usage(&message.get("tokens").fields()).map(MessagePart::Usage));
            }
            "info" | "warning" | "error" => parts.push(MessagePart::Notice { text }),
            _ => {}
        }
        for part in parts {
            if !self.seen.add_message((&self.thread, &id, self.now.time.0, format!("{part:?}"))) {
                continue;
            }
            let is_turn = matches!(part, MessagePart::Turn { .. });
            if is_turn {
                self.end_turn();
            }
            let part = if is_turn { MessagePart::Turn { model: message.text("model").into() } } else { part };
            sink.report_message(self.now, &self.thread, part);
        }
        for call in message.get("toolCalls").items() {
            self.read_call(&id, &call.fields(), parent.clone(), sink);
        }
    }

    fn read_call(&mut self, message: &str, call: &Fields<'_>, parent: Option<String>, sink: &mut Sink) {
        let key = (message.to_owned(), call.text("id").into_owned());
        let arguments = Arguments::of(call.get("args"));
        if self.seen.add_message((&self.thread, &key)) {
            let report = ObservedCall {
                source_id: key.1.clone(),
                arguments: arguments.clone(),
                started: self.now,
                thread: self.thread.clone(),
                parent,
                directory: self.directory.clone(),
                ..tools::named(&call.text("name"), &call.text("displayName"))
            };
            if report.is_built_in
                && let ToolAction::Subagent { description } = tools::action(&report.name, call.get("args").json())
            {
                let name = call.get("args").get("agent_name").or(call.get("name")).text().into();
                self.subagents.add_call(&key.1, self.now, name, &description);
            }
            self.open.insert(key.clone(), report);
        }
        self.subagents.link(&call.text("agentId"), &key.1);
        let status = call.text("status");
        if !matches!(&*status, "success" | "error" | "cancelled") {
            return;
        }
        let Some(mut report) = self.open.remove(&key) else { return };
        let parts = call.get("result").items();
        let response =
            parts.first().map(|part| part.get("functionResponse").get("response")).unwrap_or_default().fields();
        let is_error = status != "success" || response.get("error").is_some();
        let text = response.any(&["error", "output"]).or(call.get("resultDisplay")).text();
        let outcome = match outcome::of_result(&report, &text, is_error) {
            outcome @ Outcome::Reported(..) => outcome,
            _ if call.text("resultDisplay").starts_with("Tool result blocked") => {
                Outcome::unclear("a hook kept its result from the model")
            }
            _ if status == "cancelled" => {
                Outcome::quit("it was cancelled, and the session does not show whether it had begun")
            }
            outcome => outcome,
        };
        // A hook may have rewritten the arguments since the call was scheduled.
        report.arguments = arguments;
        report.end(self.now.next(call.get("timestamp").time()), outcome);
        sink.report(&report);
    }

    /// Gives an outcome to the thread's open calls, once its conversation has gone on. A result may still follow.
    fn end_turn(&mut self) {
        for call in self.open.values_mut().filter(|call| call.thread == self.thread && call.outcomes.is_empty()) {
            call.outcomes.push((self.now, Outcome::lost("the conversation went on without its result")));
        }
    }
}

impl Importer for GeminiImporter {
    fn read_record(&mut self, _: &RawRecord, _: &str, line: Fields<'_>, sink: &mut Sink) {
        if self.id.is_empty() && line.has("sessionId") {
            self.now = self.now.next(line.get("startTime").time());
            self.id = line.text("sessionId").into();
            let (id, directory) = (self.id.clone(), self.directory.clone());
            sink.report_session(
                self.now,
                AgentSession { agent: NAME.into(), id, directory, ..AgentSession::default() },
            );
        }
        if line.has("type") {
            self.read_message(&line, sink);
        }
        for message in line.get("messages").or(line.get("$set").get("messages")).items() {
            self.read_message(&message.fields(), sink);
        }
    }

    fn companions(&self, path: &Path) -> Vec<PathBuf> {
        sessions::companions(path, &self.id)
    }

    fn enter_file(&mut self, path: &Path, is_companion: bool) {
        self.thread = ThreadId(if is_companion { files::stem(path).into() } else { String::new() });
        if self.id.is_empty() {
            self.directory = sessions::project_directory(path);
        }
    }

    fn pause(&mut self, sink: &mut Sink) {
        for report in self.open.values_mut() {
            sink.report_open(report);
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> io::Result<()> {
        let mut open = Vec::from_iter(self.open.drain());
        open.sort_by(|(one, _), (other, _)| one.cmp(other));
        for (_, report) in &open {
            sink.report(report);
        }
        Ok(())
    }
}

fn usage(tokens: &Fields<'_>) -> Option<TokenCounts> {
    let count = |name: &str| tokens.get(name).count();
    let output = count("output").saturating_add(count("thoughts"));
    tokens.has("input").then(|| TokenCounts { input: count("input"), cached: count("cached"), output })
}

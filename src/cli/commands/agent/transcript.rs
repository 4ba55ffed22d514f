//! Prints a conversation as it is recorded: the LLM's text on stdout, and the rest on stderr.

use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::output::{self, BAD, BOLD, DIM, DOUBT, Output, paint};
use crate::cli::story::headline;
use crate::engine::guard::GuardResponse;
use crate::engine::{Attempt, Call, CallId};
use crate::harness::llm_loop::Outcome;
use crate::journal::{ContextWindow, PromptEnd, ToolOutput};
use crate::protocol::llm::Remedy;
use crate::session::query::conversation::{Conversation, ConversationEntry, ToolUse, Turn};
use crate::session::{Report, Session};
use crate::util::text::{excerpt, plural, sanitize, size, truncate};

pub struct Transcript<'a> {
    out: &'a Output,
    conversation: Conversation,
    /// The entry that is being printed, and how much of it has been printed.
    next: usize,
    shown: TurnProgress,
    window: ContextWindow,
}

#[derive(Default)]
struct TurnProgress {
    attempts: usize,
    text: String,
    is_over: bool,
    uses: HashSet<usize>,
}

impl Transcript<'_> {
    pub fn new(out: &Output, conversation: CallId) -> Transcript<'_> {
        Transcript {
            out,
            conversation: Conversation::new(conversation),
            next: 0,
            shown: TurnProgress::default(),
            window: ContextWindow::default(),
        }
    }

    pub fn print_new(&mut self, session: &Session) -> Result<()> {
        if self.conversation.refresh(session)?.is_none() {
            return Ok(());
        }
        while let Some(entry) = self.conversation.entries.get(self.next) {
            let is_last = self.next + 1 == self.conversation.entries.len();
            match entry {
                ConversationEntry::Notice(text) => output::warn(text),
                ConversationEntry::Turn(turn) if turn.call.is_some() => {
                    print_trimming(std::mem::replace(&mut self.window, turn.window), turn.window);
                    self.shown.add(self.out, session, turn, !is_last)?;
                    if is_last {
                        break;
                    }
                }
                _ => {}
            }
            self.next += 1;
            self.shown = TurnProgress::default();
        }
        Ok(())
    }

    pub fn print_summary(&self, session: &Session, group: CallId, outcome: &Outcome) -> Result<()> {
        let conversation = &self.conversation;
        let usage = self.conversation.usage();
        let turns = || conversation.turns().filter(|turn| turn.call.is_some());
        let count = turns().count();
        let calls = turns().map(|turn| turn.tool_uses.len()).sum();
        if self.out.is_json {
            let stop = outcome.why;
            let doubts = &outcome.doubts;
            let more = json!({"stop": stop, "turns": count, "calls": calls, "usage": usage, "in_doubt": doubts});
            print_json(self.out, "end", session, Some(group), more)?;
        }
        match outcome.why {
            PromptEnd::Answered if turns().next_back().is_some_and(|turn| !turn.reply.text().trim().is_empty()) => {}
            PromptEnd::Failed => output::error(&outcome.text),
            _ => output::warn(&outcome.text),
        }
        for call in &outcome.doubts {
            output::warn(&format!("call {call} may have run; `indoubt show {call}` says how to settle it"));
        }
        let tokens = if turns().any(|turn| turn.reply.usage.is_some()) {
            format!("{} tokens in, {} out", usage.input_tokens, usage.output_tokens)
        } else {
            "no tokens counted".into()
        };
        let turns = plural(count, "turn");
        let calls = plural(calls, "tool call");
        if !self.out.is_json {
            print_stderr(&paint(DIM, format!("{turns} · {calls} · {tokens} · conversation {}", conversation.id)));
        }
        Ok(())
    }
}

impl TurnProgress {
    /// Prints the new part of a turn. A turn that `is_past` cannot grow any more.
    fn add(&mut self, out: &Output, session: &Session, turn: &Turn, is_past: bool) -> Result<()> {
        let text = turn.reply.text();
        let call = turn.call.and_then(|id| session.call(id));
        if self.attempts.max(1) < turn.attempts {
            self.end_line(out);
            let attempts = call.iter().flat_map(|call| &call.attempts).take(turn.attempts - 1);
            for attempt in attempts.skip(self.attempts.saturating_sub(1)) {
                print_stderr(&paint(
                    DOUBT,
                    format!("The model is asked again: {}.", sanitize(&attempt.describe_outcome())),
                ));
            }
        }
        self.attempts = turn.attempts;
        if self.is_over {
            return self.add_uses(out, session, turn);
        }
        if !out.is_json
            && let Some(new_text) = text.strip_prefix(&self.text)
        {
            out.stream(&new_text.replace('\t', "    "));
            self.text = text.clone();
        }
        if turn.is_complete || is_past {
            self.end_line(out);
        }
        // With --json, the turn's line is printed only once its verdict is known.
        self.is_over = is_past
            || (turn.is_complete && (!out.is_json || turn.tool_uses.iter().any(|tool_use| tool_use.result.is_some())));
        if self.is_over && out.is_json {
            let Turn { number, window, reply, .. } = turn;
            let more = json!({"turn": number, "text": text, "usage": reply.usage, "window": window});
            print_json(out, "turn", session, turn.call, more)?;
        }
        if is_past {
            match turn.remedy {
                Some(Remedy::Shorten) => print_stderr(&paint(DOUBT, "The server says that the request is too long.")),
                Some(Remedy::DropThinking) => {
                    print_stderr(&paint(DOUBT, "The server refuses a request with this thinking."));
                }
                Some(Remedy::DropTokenCount) | None => {}
            }
        }
        if self.is_over { self.add_uses(out, session, turn) } else { Ok(()) }
    }

    fn add_uses(&mut self, out: &Output, session: &Session, turn: &Turn) -> Result<()> {
        for (index, tool_use) in turn.tool_uses.iter().enumerate() {
            let Some(result) = &tool_use.result else { continue };
            if !self.uses.insert(index) {
                continue;
            }
            if !out.is_json {
                print_stderr(&describe(session, tool_use, result));
                continue;
            }
            let served_by = tool_use.served_by.map(|served_by| served_by.call);
            let more = json!({
                "turn": turn.number, "tool": tool_use.request.name, "asked": tool_use.request.arguments,
                "call": served_by, "told": result.text, "is_error": result.is_error, "edited": result.edited,
            });
            print_json(out, "tool", session, served_by, more)?;
        }
        Ok(())
    }

    fn end_line(&mut self, out: &Output) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            out.stream("\n");
        }
        self.text.clear();
    }
}

/// A tool call with its verdict, and why, unless it simply ran.
fn describe(session: &Session, tool_use: &ToolUse, result: &ToolOutput) -> String {
    let first_line = || truncate(result.text.lines().next().unwrap_or_default().trim_start_matches("indoubt: "), 240);
    let Some(call) = tool_use.served_by.and_then(|by| session.call(by.call)) else {
        let is_held_back = result.is_error || tool_use.served_by.is_some();
        let label = if is_held_back { paint(BAD.bold(), "○ not sent") } else { paint(DIM, "· indoubt") };
        let name = paint(BOLD, truncate(&tool_use.request.name, 64));
        let arguments = excerpt(&tool_use.request.arguments);
        return format!("{label}  {name} {arguments}\n  {}", paint(DIM, first_line()));
    };
    let line =
        format!("{} {}", headline(session, call), paint(DIM, truncate(&session.payloads().argument_summary(call), 80)));
    match remark(call, result) {
        Some(remark) => format!("{line}\n  {}", paint(DIM, sanitize(&remark))),
        None => line,
    }
}

fn remark(call: &Call, result: &ToolOutput) -> Option<String> {
    if result.edited {
        return Some("The model was given the operator's result.".into());
    }
    match result.guard_response {
        Some(GuardResponse::HandedOver | GuardResponse::AlreadyRan) => {
            Some("The model asked for it again, and it was not sent.".into())
        }
        Some(GuardResponse::Unknown) if call.client_requests().len() > 1 => {
            Some(format!("The model asked for it again. {}", call.explain()))
        }
        _ => {
            let simply_ran = !result.is_error && call.tries() <= 1 && call.attempts.iter().any(Attempt::succeeded);
            (!simply_ran).then(|| call.explain())
        }
    }
}

fn print_trimming(before: ContextWindow, now: ContextWindow) {
    let print = |text: String| print_stderr(&paint(DOUBT, format!("To fit the context window, {text}.")));
    let first = before.dropped + 1;
    if first == now.dropped {
        print(format!("turn {first} is dropped"));
    }
    if first < now.dropped {
        print(format!("turns {first} to {} are dropped", now.dropped));
    }
    if now != before
        && let Some(bytes) = now.result_bytes
    {
        print(format!("results are cut to {}", size(bytes as u64)));
    }
}

/// Prints a call as `--json` always does, if this session has it, with its `type` and `more` fields.
fn print_json(out: &Output, kind: &str, session: &Session, call: Option<CallId>, more: Value) -> Result<()> {
    let report = call.and_then(|id| session.call(id)).map(|call| Report::new(session, call)).transpose()?;
    let parts = [json!({"type": kind}), serde_json::to_value(report).unwrap_or_default(), more];
    let objects =
        parts.into_iter().filter_map(|part| if let Value::Object(object) = part { Some(object) } else { None });
    out.json(&objects.flatten().collect::<crate::util::json::Object>());
    out.stream("");
    Ok(())
}

/// Prints a line that is already safe for a terminal.
fn print_stderr(line: &str) {
    _ = writeln!(anstream::stderr(), "{line}");
}

//! Prints a conversation as it is recorded: the model's text on stdout, and the rest on stderr.

use std::collections::HashSet;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::output::{self, BAD, BOLD, DIM, DOUBT, Output, paint};
use crate::cli::story::headline;
use crate::engine::CallId;
use crate::engine::guard::Telling;
use crate::harness::llm_loop::Outcome;
use crate::journal::{Closing, Told, Window};
use crate::protocol::llm::Remedy;
use crate::session::query::conversation::{Conversation, Entry, Turn, Use};
use crate::session::{Report, Session};
use crate::util::text::{excerpt, fit, plural, size, visible};

pub struct Transcript<'a> {
    out: &'a Output,
    conversation: Conversation,
    /// The entry that is being printed, and how much of it has been.
    next: usize,
    shown: Shown,
    window: Window,
}

#[derive(Default)]
struct Shown {
    attempts: usize,
    text: String,
    is_over: bool,
    uses: HashSet<usize>,
}

impl Transcript<'_> {
    pub fn new(out: &Output, conversation: CallId) -> Transcript<'_> {
        let (next, shown, window) = Default::default();
        Transcript { out, conversation: Conversation::new(conversation), next, shown, window }
    }

    pub fn catch_up(&mut self, session: &Session) -> Result<()> {
        if self.conversation.refresh(session)?.is_none() {
            return Ok(());
        }
        while let Some(entry) = self.conversation.entries.get(self.next) {
            let is_last = self.next + 1 == self.conversation.entries.len();
            match entry {
                Entry::Notice(text) => output::warn(text),
                Entry::Turn(turn) if turn.call.is_some() => {
                    tell_of_trim(std::mem::replace(&mut self.window, turn.window), turn.window);
                    self.shown.add(self.out, session, turn, !is_last)?;
                    if is_last {
                        break;
                    }
                }
                _ => {}
            }
            (self.next, self.shown) = (self.next + 1, Shown::default());
        }
        Ok(())
    }

    pub fn conclude(&self, session: &Session, scope: CallId, outcome: &Outcome) -> Result<()> {
        let (conversation, usage) = (&self.conversation, self.conversation.usage());
        let turns = || conversation.turns().filter(|turn| turn.call.is_some());
        let (count, calls) = (turns().count(), turns().map(|turn| turn.uses.len()).sum());
        if self.out.is_json {
            let (stop, doubts) = (outcome.why, &outcome.doubts);
            let more = json!({"stop": stop, "turns": count, "calls": calls, "usage": usage, "in_doubt": doubts});
            print_json(self.out, "end", session, Some(scope), more)?;
        }
        match outcome.why {
            Closing::Answered if turns().next_back().is_some_and(|turn| !turn.reply.text().trim().is_empty()) => {}
            Closing::Failed => output::error(&outcome.text),
            _ => output::warn(&outcome.text),
        }
        for call in &outcome.doubts {
            output::warn(&format!("call {call} may have run; `indoubt show {call}` says how to settle it"));
        }
        let tokens = match turns().any(|turn| turn.reply.usage.is_some()) {
            true => format!("{} tokens in, {} out", usage.input_tokens, usage.output_tokens),
            false => "no tokens counted".into(),
        };
        let (turns, calls) = (plural(count, "turn"), plural(calls, "tool call"));
        if !self.out.is_json {
            aside(&paint(DIM, format!("{turns} · {calls} · {tokens} · conversation {}", conversation.id)));
        }
        Ok(())
    }
}

impl Shown {
    /// Prints what is new of a turn. If it `is_past`, nothing more will be.
    fn add(&mut self, out: &Output, session: &Session, turn: &Turn, is_past: bool) -> Result<()> {
        let (text, call) = (turn.reply.text(), turn.call.and_then(|id| session.call(id)));
        if self.attempts.max(1) < turn.attempts {
            self.end_line(out);
            let attempts = call.iter().flat_map(|call| &call.attempts).take(turn.attempts - 1);
            for attempt in attempts.skip(self.attempts.saturating_sub(1)) {
                aside(&paint(DOUBT, format!("The model is asked again: {}.", visible(&attempt.fate()))));
            }
        }
        self.attempts = turn.attempts;
        if self.is_over {
            return self.add_uses(out, session, turn);
        }
        if let Some(news) = text.strip_prefix(&self.text).filter(|_| !out.is_json) {
            out.stream(&news.replace('\t', "    "));
            self.text = text.clone();
        }
        if turn.is_whole || is_past {
            self.end_line(out);
        }
        // Its line waits for its verdict.
        self.is_over = is_past || (turn.is_whole && (!out.is_json || turn.uses.iter().any(|it| it.told.is_some())));
        if self.is_over && out.is_json {
            let Turn { number, window, reply, .. } = turn;
            let more = json!({"turn": number, "text": text, "usage": reply.usage, "window": window});
            print_json(out, "turn", session, turn.call, more)?;
        }
        match turn.remedy.filter(|_| is_past) {
            Some(Remedy::Shorten) => aside(&paint(DOUBT, "The server says that the request is too long.")),
            Some(Remedy::DropThinking) => aside(&paint(DOUBT, "The server refuses a request with this thinking.")),
            Some(Remedy::DropTokenCount) | None => {}
        }
        if self.is_over { self.add_uses(out, session, turn) } else { Ok(()) }
    }

    fn add_uses(&mut self, out: &Output, session: &Session, turn: &Turn) -> Result<()> {
        for (index, it) in turn.uses.iter().enumerate() {
            match it.told.as_ref().filter(|_| self.uses.insert(index)) {
                Some(told) if out.is_json => {
                    let (served_by, Told { text, is_error, edited, .. }) = (it.by.map(|by| by.call), told);
                    let more = json!({"turn": turn.number, "tool": it.asked.name, "asked": it.asked.arguments,
                        "call": served_by, "told": text, "is_error": is_error, "edited": edited});
                    print_json(out, "tool", session, served_by, more)?;
                }
                Some(told) => aside(&describe(session, it, told)),
                None => {}
            }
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
fn describe(session: &Session, tool_call: &Use, told: &Told) -> String {
    let said = || fit(told.text.lines().next().unwrap_or_default().trim_start_matches("indoubt: "), 240);
    let Some(call) = tool_call.by.and_then(|by| session.call(by.call)) else {
        let is_held_back = told.is_error || tool_call.by.is_some();
        let label = if is_held_back { paint(BAD.bold(), "○ not sent") } else { paint(DIM, "· indoubt") };
        let (name, arguments) = (paint(BOLD, fit(&tool_call.asked.name, 64)), excerpt(&tool_call.asked.arguments));
        return format!("{label}  {name} {arguments}\n  {}", paint(DIM, said()));
    };
    let remark = match told.telling {
        _ if told.edited => "The model was given the operator's result.".into(),
        Some(Telling::HandedOver | Telling::AlreadyRan) => "The model asked for it again, and it was not sent.".into(),
        Some(Telling::Unknown) if call.visits().len() > 1 => format!("The model asked for it again. {}", call.why()),
        _ if told.is_error || call.tries() > 1 || !call.attempts.iter().any(|it| it.succeeded()) => call.why(),
        _ => return format!("{} {}", headline(session, call), paint(DIM, fit(&session.brief(call), 80))),
    };
    let brief = paint(DIM, fit(&session.brief(call), 80));
    format!("{} {brief}\n  {}", headline(session, call), paint(DIM, visible(&remark)))
}

fn tell_of_trim(before: Window, now: Window) {
    let say = |text: String| aside(&paint(DOUBT, format!("To fit the context window, {text}.")));
    match before.dropped + 1 {
        first if first == now.dropped => say(format!("turn {first} is dropped")),
        first if first < now.dropped => say(format!("turns {first} to {} are dropped", now.dropped)),
        _ => {}
    }
    if let Some(bytes) = now.result_bytes.filter(|_| now != before) {
        say(format!("results are cut to {}", size(bytes as u64)));
    }
}

/// Prints a call as `--json` always does, if this session has it, with its `type` and `more` members.
fn print_json(out: &Output, kind: &str, session: &Session, call: Option<CallId>, more: Value) -> Result<()> {
    let report = call.and_then(|id| session.call(id)).map(|call| Report::new(session, call)).transpose()?;
    let parts = [json!({"type": kind}), serde_json::to_value(report).unwrap_or_default(), more];
    let members = parts.into_iter().filter_map(|part| if let Value::Object(it) = part { Some(it) } else { None });
    out.json(&members.flatten().collect::<crate::util::json::Object>());
    out.stream("");
    Ok(())
}

/// Prints a line that is already safe for a terminal.
fn aside(line: &str) {
    _ = writeln!(anstream::stderr(), "{line}");
}

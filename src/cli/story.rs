//! One call, printed for a person.

use std::fmt::Display;

use anyhow::Result;

use super::context::Context;
use super::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, Output, PLAIN, paint, severity_style, state_style};
use super::question;
use crate::engine::{Call, Flag, State, StopReason, Task};
use crate::protocol::mcp::elicitation::InputRequests;
use crate::replay::side_by_side::{LineKind, LinkedStories, SEPARATOR};
use crate::session::{
    CallStory, NextAction, Report, Session, StoryField, SuggestedAction, identity_lines, next_actions, suggest_lookup,
    timeline_entries,
};
use crate::util::text::{duration, sanitize, sanitize_lines, truncate};
use crate::util::{commands, json};

/// The columns that a fact's label takes up, and the width of a table where there is no terminal.
const INDENT: usize = 13;
const DEFAULT_WIDTH: usize = 120;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail<'a> {
    /// The story has everything that is known about the call.
    Full,
    /// The story ends a command. `shown` is the start of the result, if that was streamed.
    Outcome { shown: &'a str },
}

impl Detail<'_> {
    fn unprinted(self, result: &str) -> &str {
        match self {
            Detail::Outcome { shown } if !shown.is_empty() => {
                result.strip_prefix(shown).map_or(result, |rest| rest.trim_start_matches('\n'))
            }
            _ => result,
        }
    }
}

/// Prints the outcome of a command: only the result if all went well, and otherwise the story.
/// The start of the result may have been `shown` already.
pub fn outcome(context: &Context, session: &Session, call: &Call, shown: &str) -> Result<()> {
    let lost = session.withheld().lost_secret_in_answer(call)?;
    if let Some(mask) = &lost {
        output::note(&format!(
            "The result of call {id} held a secret that was not kept ({mask}), so it cannot be given again. \
             `indoubt show {id}` has the rest.",
            id = call.id
        ));
    }
    if !context.out.is_json {
        return print_story(context, session, call, Detail::Outcome { shown }, &LinkedStories::default());
    }
    // A script would take a mask for the value.
    let report = Report::new(session, call)?;
    context.out.json(&if lost.is_some() { report.without_result() } else { report });
    Ok(())
}

pub fn headline(session: &Session, call: &Call) -> String {
    let elapsed = call.elapsed(session.now()).map(|elapsed| format!(" · {}", duration(elapsed))).unwrap_or_default();
    format!(
        "{}  {} {}  {}",
        paint(state_style(call.state()).bold(), call.state().label()),
        truncate(&call.target.peer, 40),
        paint(BOLD, truncate(call.target.title(), 60)),
        paint(DIM, format!("runs {}{elapsed} · call {}", call.runs(), call.id)),
    )
}

pub fn print_story(
    context: &Context,
    session: &Session,
    call: &Call,
    detail: Detail,
    linked: &LinkedStories,
) -> Result<()> {
    let out = &context.out;
    let story = CallStory::new(session, call);
    let is_brief = detail != Detail::Full && CallStory::is_smooth(call);
    out.line(headline(session, call));
    if is_brief {
        // `send --task` needs the task's id in order to continue.
        print_facts(out, story, &[StoryField::Task]);
    } else {
        print_history(out, session, call, detail)?;
    }
    for flag in call.flags() {
        // A command that has printed its outcome goes on to close the connection that an orphan is on.
        if detail == Detail::Full || flag != Flag::Orphan || call.has_tasks() {
            print_fact(out, "flag", format!("{}: {}", paint(BAD, flag.name()), flag.meaning()));
        }
    }
    print_links(out, linked);
    for note in story.facts(&[StoryField::NotesAndViolations]) {
        print_fact(out, note.label, paint(DOUBT, sanitize(&note.text)));
    }

    let requests = pending_requests(session, call)?;
    for (_, request) in requests.iter().flat_map(|requests| requests.needing_operator()) {
        let flags = paint(DIM, format!("({})", question::flags_for(request)));
        out.line(format!("\n{}\n{flags}", question::describe(request).join("\n")));
    }
    // An answer that is only a question or a task's id has been printed above.
    let is_printed = requests.is_some() || (call.deferred_task().is_some() && call.runs().min == 0);
    if let Some(answer) = session.payloads().answer(call)?
        && !is_printed
    {
        let text = answer.readable();
        let text = detail.unprinted(&text);
        if !text.is_empty() {
            if !is_brief || call.sent_task().is_some() {
                out.line("");
            }
            out.line(sanitize_lines(text));
        }
    }
    if let Some(edit) = session.payloads().edited_result(call)? {
        let heading = paint(DOUBT, "The operator had this passed on instead:");
        out.line(format!("\n{heading}\n{}", sanitize_lines(&edit.readable())));
    }

    let mut actions = Vec::from_iter(suggest_lookup(session, call));
    actions.extend(if detail == Detail::Full { next_actions(call) } else { actions_after_exit(call) });
    if !actions.is_empty() {
        out.line("");
    }
    for action in &actions {
        out.line(format!("  {}", describe_action(session, call, action)));
    }
    Ok(())
}

/// Prints the verdict's explanation, the facts about the call, and its steps.
fn print_history(out: &Output, session: &Session, call: &Call, detail: Detail) -> Result<()> {
    let story = CallStory::new(session, call);
    out.line(sanitize(&call.explain()));
    out.line("");
    if detail == Detail::Full {
        print_facts(out, story, &[StoryField::Started, StoryField::Parent, StoryField::Compensates]);
        if let Some((label, subject)) = session.payloads().subject(call)? {
            print_fact(out, label, truncate(&subject, 4_096));
        }
        let json = json::compact(&session.payloads().arguments(call)?.0);
        let is_unknown = call.gaps.arguments && json == "null";
        print_fact(out, "arguments", if is_unknown { "unknown".into() } else { truncate(&json, 4_096) });
    }
    print_facts(out, story, &[StoryField::Key, StoryField::Client, StoryField::Dialect]);
    for (label, text) in identity_lines(session, call)? {
        print_fact(out, label, sanitize(&text));
    }
    print_facts(out, story, &[StoryField::Contract, StoryField::Pack, StoryField::Budget]);
    print_steps(out, session, call);
    Ok(())
}

fn print_links(out: &Output, linked: &LinkedStories) {
    let width = output::terminal_width().unwrap_or(DEFAULT_WIDTH).saturating_sub(INDENT);
    let separator = paint(DIM, SEPARATOR);
    for story in &linked.shown {
        print_fact(out, story.label(), paint(DOUBT, sanitize(&story.text)));
        let Some(table) = &story.table else { continue };
        for line in table.lines(width) {
            let style = match line.kind {
                LineKind::Titles => BOLD,
                LineKind::Differs => DOUBT,
                LineKind::Equal => PLAIN,
            };
            let [earlier, later] = line.values;
            print_fact(out, "", [line.name, earlier, later].map(|text| paint(style, text)).join(&separator));
        }
        if let Some(remainder) = table.remainder() {
            print_fact(out, "", paint(DIM, remainder));
        }
    }
    if let Some(remainder) = linked.remainder() {
        print_fact(out, "", paint(DIM, remainder));
    }
}

fn print_facts(out: &Output, story: CallStory<'_>, fields: &[StoryField]) {
    for fact in story.facts(fields) {
        print_fact(out, fact.label, fact.text);
    }
}

fn print_fact(out: &Output, label: &str, text: impl Display) {
    out.line(format!("  {} {text}", paint(DIM, format!("{label:<10}"))));
}

pub fn print_steps(out: &Output, session: &Session, call: &Call) {
    for entry in timeline_entries(call, session.now()) {
        let offset = paint(DIM, format!("{:>7}", format!("+{}", duration(entry.from.since(call.opened.steady)))));
        let text = paint(severity_style(entry.severity), sanitize(&entry.text));
        print_fact(out, &entry.label, format!("{offset}  {text}"));
    }
}

/// Describes the open question, or the last question if the call ended for lack of an answer.
fn pending_requests(session: &Session, call: &Call) -> Result<Option<InputRequests>> {
    let question = match call.open_question() {
        Some((_, question)) => Some(question),
        None if call.state() == State::NeedsInput => call.questions().last(),
        None => None,
    };
    Ok(question.map(|question| session.questions().input_requests(call, question)).transpose()?)
}

/// The next actions that remain once this command has closed its connection, after which a tool call cannot be
/// cancelled.
pub fn actions_after_exit(call: &Call) -> Vec<SuggestedAction> {
    let mut actions = next_actions(call);
    if !call.has_tasks() && call.state() != State::NeedsInput {
        actions.retain(|suggested| suggested.action != NextAction::Cancel);
    }
    actions
}

/// The command for an action, and what it would do.
pub fn describe_action(session: &Session, call: &Call, suggested: &SuggestedAction) -> String {
    let task = |task: Option<&Task>| commands::option("--task", task.map_or("", |task| task.id.as_str()));
    let command = match suggested.action {
        NextAction::Resolve => format!("resolve {} --ran|--not-run", call.id),
        NextAction::Retry if call.stop_reason() == Some(StopReason::Unapproved) => format!("retry {} --yes", call.id),
        NextAction::Answer if call.is_send() => {
            format!("send {} TEXT {}", commands::peer(&session.peer_argument(call)), task(call.task()))
        }
        NextAction::CancelSpareTask => format!("cancel {} {}", call.id, task(call.spare_task())),
        action => format!("{action} {}", call.id),
    };
    format!("{}  {}", paint(ACCENT, format!("indoubt {command}")), paint(DIM, sanitize(&suggested.effect)))
}

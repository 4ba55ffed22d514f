//! One call, printed for a person.

use std::path::Path;

use anyhow::Result;

use super::context::Context;
use super::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, Output, paint, severity_style, state_style};
use super::question;
use crate::engine::{Call, Flag, State, StopReason, Task};
use crate::session::{Report, Session, format_local_time, timeline_entries};
use crate::util::commands;
use crate::util::text::{duration, sanitize, sanitize_lines, truncate};

/// Prints the outcome of a command: only the result if all went well, and otherwise the story.
/// The start of the result may have been `shown` already.
pub fn outcome(context: &Context, session: &Session, call: &Call, shown: &str) -> Result<()> {
    let lost = session.lost_secret_in_answer(call)?;
    if let Some(mask) = &lost {
        output::note(&format!(
            "The result of call {id} held a secret that was not kept ({mask}), so it cannot be given again. \
             `indoubt show {id}` has the rest.",
            id = call.id
        ));
    }
    if !context.out.is_json {
        return print_story(context, session, call, false, shown);
    }
    // A script would take a mask for the value.
    let report = Report::new(session, call)?;
    context.out.json(&if lost.is_some() { report.without_result() } else { report });
    Ok(())
}

pub fn headline(session: &Session, call: &Call) -> String {
    let took = call.elapsed(session.now()).map(|took| format!(" · {}", duration(took))).unwrap_or_default();
    format!(
        "{}  {} {}  {}",
        paint(state_style(call.state()).bold(), call.state().label()),
        truncate(&call.target.peer, 40),
        paint(BOLD, truncate(call.target.title(), 60)),
        paint(DIM, format!("runs {}{took} · call {}", call.runs(), call.id)),
    )
}

pub fn print_story(context: &Context, session: &Session, call: &Call, is_whole: bool, shown: &str) -> Result<()> {
    let out = &context.out;
    let fact = |label: &str, text: String| out.line(format!("  {} {text}", paint(DIM, format!("{label:<10}"))));
    let is_smooth = is_smooth(call);
    out.line(headline(session, call));
    if is_whole || !is_smooth {
        out.line(sanitize(&call.explain()));
        out.line("");
        if is_whole {
            fact(
                "started",
                format!("{} in session {}", format_local_time(call.opened.wall, "%F %T"), sanitize(session.id())),
            );
            for parent in call.parent {
                fact("part of", format!("call {parent}"));
            }
            for undone in call.compensates() {
                fact("undoes", format!("call {undone}"));
            }
            let json = crate::util::json::compact(&session.arguments(call)?.0);
            fact(
                "arguments",
                if call.gaps.arguments && json == "null" { "unknown".into() } else { truncate(&json, 4_096) },
            );
        }
        for key in call.key.iter() {
            fact("key", format!("{}{}", sanitize(key.as_str()), call.key_note()));
        }
        let dialect = session.state.call_index(call.id).and_then(|number| session.state.dialect(number));
        for dialect in dialect {
            fact("speaks", dialect.to_string());
        }
        for (label, text) in session.identity_lines(call)? {
            fact(label, sanitize(&text).into_owned());
        }
        fact("contract", call.describe_contract());
        if let Some(budget) = call.budget(session.now()) {
            fact("budget", budget.describe());
        }
        steps(out, session, call);
    } else if let Some(task) = call.sent_task() {
        // It is what `send --task` needs in order to continue.
        fact("task", sanitize(task.id.as_str()).into_owned());
    }
    // A command that has printed its outcome goes on to close the connection that an orphan is on.
    let flags = call.flags().filter(|flag| is_whole || *flag != Flag::Orphan || call.has_tasks());
    for flag in flags {
        fact("flag", format!("{}: {}", paint(BAD, flag.name()), flag.meaning()));
    }
    let label = |note: &String| if call.violations().contains(note) { "protocol" } else { "note" };
    for note in call.notes().iter() {
        fact(label(note), paint(DOUBT, sanitize(note)));
    }
    let asked = call.questions().last().filter(|_| call.state() == State::NeedsInput);
    let asked = call
        .open_question()
        .map(|(_, question)| question)
        .or(asked)
        .map(|question| session.input_requests(call, question))
        .transpose()?;
    for (_, need) in asked.iter().flat_map(|asked| asked.needing_operator()) {
        out.line(format!(
            "\n{}\n{}",
            question::describe(need).join("\n"),
            paint(DIM, format!("({})", question::flags_for(need)))
        ));
    }
    // A question and a task's handle have been told of already.
    let is_told = asked.is_some() || (call.deferred_task().is_some() && call.runs().min == 0);
    let answer = session.answer(call)?.filter(|_| !is_told).map(|answer| answer.readable()).unwrap_or_default();
    let answer =
        answer.strip_prefix(shown).filter(|_| !shown.is_empty()).map_or(&*answer, |rest| rest.trim_start_matches('\n'));
    if !answer.is_empty() {
        if is_whole || !is_smooth || call.sent_task().is_some() {
            out.line("");
        }
        out.line(sanitize_lines(answer));
    }
    if let Some(edit) = session.edited_result(call)? {
        out.line(format!(
            "\n{}\n{}",
            paint(DOUBT, "The operator had this passed on instead:"),
            sanitize_lines(&edit.readable())
        ));
    }
    if let Some(suggestion) = session.verify_suggestion(call).filter(|_| call.state() == State::InDoubt) {
        let source = &context.runtime.source;
        let config = context.runtime.source.load().unwrap_or_default();
        let own =
            if session.state.is_tap { config.find_trusted(&call.target.peer) } else { config.find(&call.target.peer) };
        let own = own.and_then(|peer| peer.origin.file());
        let file = own.map_or_else(|| source.user_file(), Path::to_owned);
        let introduction = format!("{}\n  Add this to {}:", sanitize(&suggestion.introduction()), file.display());
        out.line(format!("\n  {}", sanitize_lines(&introduction)));
        for line in suggestion.config.lines() {
            out.line(format!("    {}", paint(DIM, sanitize(line))));
        }
    }
    for (number, line) in advice(session, call, is_whole).into_iter().enumerate() {
        out.line(format!("{}  {line}", if number == 0 { "\n" } else { "" }));
    }
    Ok(())
}

/// Whether there is no more to say than that it is done.
pub fn is_smooth(call: &Call) -> bool {
    let is_once = matches!(&call.attempts[..], [only] if only.succeeded()) && call.runs().max == 1;
    call.state() == State::Done && is_once && call.faults().is_empty() && call.compensates().is_none()
}

/// The commands that could come next, each with what it would do. Unless the call's connection
/// `outlives` this command, cancelling a tool call is not among them.
pub fn advice(session: &Session, call: &Call, outlives: bool) -> Vec<String> {
    let line = |(action, effect): (&str, String)| {
        let task = |task: Option<&Task>| commands::option("--task", task.map_or("", |task| task.id.as_str()));
        let command = match (action, call.stop_reason()) {
            ("resolve", _) => format!("resolve {} --ran|--not-run", call.id),
            ("retry", Some(StopReason::Unapproved)) => format!("retry {} --yes", call.id),
            ("answer", _) if call.rules.finds_tasks() => {
                format!("send {} TEXT {}", commands::peer(&session.peer_argument(call)), task(call.task()))
            }
            ("cancel --task", _) => format!("cancel {} {}", call.id, task(call.spare_task())),
            _ => format!("{action} {}", call.id),
        };
        format!("{}  {}", paint(ACCENT, format!("indoubt {command}")), paint(DIM, sanitize(&effect)))
    };
    let advice = crate::session::advice(call).into_iter();
    advice
        .filter(|(action, _)| outlives || *action != "cancel" || call.has_tasks() || call.state() == State::NeedsInput)
        .map(line)
        .collect()
}

pub fn steps(out: &Output, session: &Session, call: &Call) {
    for beat in timeline_entries(call, session.now()) {
        let when = paint(DIM, format!("{:>7}", format!("+{}", duration(beat.from.since(call.opened.steady)))));
        let text = paint(severity_style(beat.severity), sanitize(&beat.text));
        out.line(format!("  {} {when}  {text}", paint(DIM, format!("{:<10}", beat.label))));
    }
}

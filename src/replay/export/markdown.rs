//! An incident report: what needs a decision, the story of each such call, and the calls around it.
//!
//! Text from a recording goes only through the functions of `markup`.

use std::io::Write;

use super::markup::{block, code, prose, write_omitted};
use super::{Error, Mask, Options, Payloads, conversation};
use crate::engine::{Call, Flag, State, Time};
use crate::protocol::a2a;
use crate::replay::side_by_side::{LinkedStories, LinkedStory, Table};
use crate::session::query::own_tool::OwnTool;
use crate::session::{Answer, CallRef, NextAction, Session, Timeline, next_actions, timeline_entries, timestamp};
use crate::util::json;
use crate::util::text::{duration, plural, truncate};

/// A report is for pasting, so its stories, calls and steps are limited.
const MAX_STORIES: usize = 20;
const MAX_ROWS: usize = 100;
const MAX_STEPS: usize = 20;

pub(super) fn write(
    timeline: &Timeline,
    call_refs: &[CallRef],
    options: &Options,
    to: &mut impl Write,
) -> Result<(), Error> {
    let mask = &options.mask;
    let session = &timeline.sessions[0];
    let calls = &call_refs.iter().map(|call_ref| timeline.get(*call_ref).1).collect::<Vec<_>>();
    let mut findings: Vec<(usize, CallRef)> =
        call_refs.iter().filter_map(|call_ref| Some((priority(timeline, *call_ref)?, *call_ref))).collect();
    findings.sort_by_key(|(priority, _)| *priority);
    writeln!(to, "# Incident report: session {}\n", code(session.id()))?;
    write_summary(timeline, calls, mask, to)?;

    if !findings.is_empty() {
        writeln!(to, "\n## Findings")?;
    }
    for (number, (_, call_ref)) in findings.iter().take(MAX_STORIES).enumerate() {
        write_story(timeline, *call_ref, number + 1, mask, to)?;
    }
    write_omitted(findings.len(), MAX_STORIES, "finding", to)?;

    if !calls.is_empty() {
        writeln!(to, "\n## Calls\n\n| Time (UTC) | Id | Peer | Call | State | Runs | Tries | Took | Flags |")?;
        writeln!(to, "|{}", " --- |".repeat(9))?;
    }
    // Of a long list, the part to show is the one that leads up to the most serious finding.
    let worst = findings.first().and_then(|(_, worst)| call_refs.iter().position(|call_ref| call_ref == worst));
    let from = worst.unwrap_or(0).saturating_sub(MAX_ROWS / 2).min(calls.len().saturating_sub(MAX_ROWS));
    for call in calls[from..].iter().take(MAX_ROWS) {
        let payloads = Payloads::read(session, call, mask)?;
        let cells = [
            clock(call.opened.wall),
            code(call.id.as_str()),
            code(&payloads.masking.text(&call.target.peer)),
            format!("{}{}", if call.parent.is_some() { "└ " } else { "" }, code(&title(session, call, &payloads))),
            call.state().label().into(),
            call.runs().to_string(),
            call.tries().to_string(),
            call.elapsed(session.now()).map(duration).unwrap_or_default(),
            call.flags().map(Flag::name).collect::<Vec<&str>>().join(", "),
        ];
        writeln!(to, "| {} |", cells.join(" | "))?;
    }
    write_omitted(calls.len(), MAX_ROWS, "call", to)?;
    // A filter selects calls, and the conversation would tell of the others too.
    if options.filter.is_empty() {
        conversation::write(timeline, findings.first().map(|(_, worst)| *worst), mask, to)?;
    }
    let masked = if mask.is_on() { "Likely secrets are masked." } else { "**Secrets are not masked.**" };
    Ok(writeln!(to, "\n*Runs* is the least and the most times that a call can have taken effect. {masked}")?)
}

/// The rank of a call that deserves a story, the most serious first.
fn priority(timeline: &Timeline, call_ref: CallRef) -> Option<usize> {
    let call = timeline.get(call_ref).1;
    let state = call.state();
    let problems = [
        call.has(Flag::Duplicate),
        state == State::InDoubt && call.is_write(),
        call.has(Flag::MaybeDuplicate),
        call.needs_attention(),
        timeline.links(call_ref).next().is_some(),
        call.is_own_work()
            && !matches!(state, State::Done | State::Running)
            && call.task().is_none_or(|task| task.continued_by.is_none()),
        call.is_write()
            && (call.tries() > 1 || !call.attempts.iter().any(|attempt| attempt.succeeded()))
            && state == State::Done,
    ];
    problems.iter().position(|has| *has)
}

fn write_summary(timeline: &Timeline, calls: &[&Call], mask: &Mask, to: &mut impl Write) -> Result<(), Error> {
    let session = &timeline.sessions[0];
    let count = |test: &dyn Fn(&Call) -> bool| calls.iter().filter(|call| test(call)).count();
    let problems = [
        (count(&|call| call.has(Flag::Duplicate)), "write", "ran more than once"),
        (count(&|call| call.state() == State::InDoubt && call.is_write()), "write", "may or may not have run"),
        (count(&|call| call.has(Flag::MaybeDuplicate)), "write", "may have run more than once"),
        (count(&|call| call.has(Flag::Orphan)), "call", "may still be running with nobody waiting"),
        (count(&|call| call.has(Flag::Repeat)), "write", "repeated a recent one"),
        (count(&|call| call.has(Flag::Loop)), "call", "went on in a loop"),
    ];
    let problems = problems.iter().filter(|(count, ..)| *count > 0);
    let problems: Vec<String> =
        problems.map(|(count, noun, what)| format!("{} {what}.", plural(*count, noun))).collect();
    let headline =
        if problems.is_empty() { "No duplicate, write in doubt or orphan.".into() } else { problems.join(" ") };
    writeln!(to, "**{headline}**\n")?;

    let span = session.state.last_moment().wall.since(Time(session.started().as_microsecond()));
    let live = if session.is_live { ", and still live" } else { "" };
    writeln!(to, "- **When:** {} UTC, for {}{live}", session.started().strftime("%F %T"), duration(span))?;
    let peers: Vec<String> =
        session.state.peers.iter().take(MAX_ROWS).map(|peer| code(&mask.text(&peer.record.name))).collect();
    writeln!(to, "- **Peers:** {}", peers.join(", "))?;
    let states = State::ALL.map(|state| (count(&|call| call.is_own_work() && call.state() == state), state.name()));
    let states = states.iter().filter(|(count, _)| *count > 0).map(|(count, name)| format!(", {count} {name}"));
    let own = count(&Call::is_own_work);
    let states = states.collect::<String>().replace('_', " ");
    let lookups = calls.len() - own - count(&Call::is_group);
    let lookups = (lookups > 0).then(|| format!("; and {} to verify them", plural(lookups, "lookup")));
    writeln!(to, "- **Calls:** {own} in all{states}{}", lookups.unwrap_or_default())?;
    let stopped: usize = calls.iter().map(|call| timeline.stopped_requests(call)).sum();
    if stopped > 0 {
        writeln!(to, "- **Guard:** challenged or blocked {}", plural(stopped, "request"))?;
    }
    for damage in session.damage().take(MAX_STEPS) {
        writeln!(to, "- **Damage:** {}", prose(&mask.text(damage)))?;
    }
    Ok(())
}

fn write_story(
    timeline: &Timeline,
    call_ref: CallRef,
    number: usize,
    mask: &Mask,
    to: &mut impl Write,
) -> Result<(), Error> {
    let (session, call) = timeline.get(call_ref);
    let payloads = Payloads::read(session, call, mask)?;
    let masked_prose = |text: &str| prose(&payloads.masking.text(text));
    let peer = code(&payloads.masking.text(&call.target.peer));
    let state = call.state().name().replace('_', " ");
    writeln!(
        to,
        "\n### {number}. {} on {peer}: {state}, runs {}\n",
        code(&title(session, call, &payloads)),
        call.runs()
    )?;
    writeln!(to, "- **Why:** {}", masked_prose(&call.explain()))?;
    for flag in call.flags() {
        writeln!(to, "- **Flagged {}:** {}.", flag.name(), flag.meaning())?;
    }
    let key = call.sent_key().map(|key| format!(", key {}", code(key.as_str()))).unwrap_or_default();
    writeln!(to, "- **Call:** {}{key}, contract {}", code(call.id.as_str()), call.contract().0.name())?;
    for suggested in next_actions(call).iter().filter(|suggested| suggested.action != NextAction::Answer) {
        let option = suggested.action.option().map(|option| format!(" {option}")).unwrap_or_default();
        let effect = masked_prose(&suggested.effect);
        writeln!(to, "- **Next:** `indoubt {} {}{option}` {effect}.", suggested.action.verb(), call.id)?;
    }

    let steps = timeline_entries(call, session.now());
    if !steps.is_empty() {
        writeln!(to, "\n| Time (UTC) | Step | What happened |\n| --- | --- | --- |")?;
    }
    for step in steps.iter().take(MAX_STEPS) {
        let at = call.opened.wall + step.from.since(call.opened.steady);
        writeln!(to, "| {} | {} | {} |", clock(at), step.label, masked_prose(&step.text))?;
    }
    write_omitted(steps.len(), MAX_STEPS, "step", to)?;
    let linked = LinkedStories::of(timeline, call_ref, &|call, arguments| mask.arguments(call, arguments));
    for story in &linked.shown {
        write_link(story, to)?;
    }
    write_omitted(linked.left_out, 0, "linked request", to)?;
    writeln!(to, "\nArguments:\n\n{}", block(&payloads.arguments))?;
    if let Some(answer) = &payloads.answer {
        let kind = if matches!(answer, Answer::Error(_)) { "Error" } else { "Answer" };
        writeln!(to, "\n{kind}:\n\n{}", block(&answer.readable()))?;
    }
    Ok(())
}

fn write_link(story: &LinkedStory, to: &mut impl Write) -> std::io::Result<()> {
    let (initial, rest) = story.label().split_at(1);
    writeln!(to, "\n**{}{rest}:** {}", initial.to_uppercase(), prose(&story.text))?;
    let Some(Table { titles: [earlier, later], rows, left_out }) = &story.table else { return Ok(()) };
    writeln!(to, "\n| | Argument | {earlier} | {later} |\n| --- | --- | --- | --- |")?;
    for row in rows {
        let mark = if row.differs { "≠" } else { "=" };
        writeln!(to, "| {mark} | {} | {} | {} |", code(&row.path), code(&row.values[0]), code(&row.values[1]))?;
    }
    write_omitted(*left_out, 0, "argument", to)
}

fn title(session: &Session, call: &Call, payloads: &Payloads<'_>) -> String {
    let message = if call.is_send() { a2a::message::brief(&payloads.arguments) } else { None };
    let message = message.or_else(|| OwnTool::of(session, call, &payloads.arguments)?.summary());
    let brief = message.unwrap_or_else(|| json::brief(&payloads.arguments, &payloads.key_at));
    truncate(format!("{} {brief}", payloads.masking.text(call.target.title())).trim_end(), 60)
}

fn clock(wall: Time) -> String {
    timestamp(wall).strftime("%T%.3f").to_string()
}

//! One call, printed for a person.

use std::path::Path;

use anyhow::{Context as _, Result};

use super::output::{ACCENT, BAD, BOLD, DIM, DOUBT, Output, paint, state_style, tone_style};
use super::{Context, Exit};
use crate::call::{Call, Flag, State, Stop, Task};
use crate::session::{Report, Session, advice, beats, local};
use crate::text::{duration, fit, visible, visible_lines};

pub fn show(context: &Context, prefix: &str, file: Option<&Path>, with_wire: bool) -> Result<Exit> {
    let (session, id) = match file {
        Some(file) => {
            let session = Session::load(file)?;
            let id = session.find(prefix)?;
            (session, id)
        }
        None => context.desk.store.find(prefix).and_then(|it| Ok((Session::load(&it.path)?, it.call)))?,
    };
    let number = session.fold.number(id).context("the call is no longer in its recording")?;
    let (call, out) = (&session.calls()[number], &context.out);
    if out.is_json {
        out.json(&Report::new(&session, call)?);
        return Ok(Exit::Done);
    }
    tell(out, &session, call, true, "")?;
    let session = super::stats::waterfall(out, session, number);
    if with_wire {
        out.line("");
        for row in session.rows_of(number) {
            let line = session.wire_line(row)?;
            let (time, text) = (paint(DIM, local(line.wall, "%T%.3f")), session.wire_text(row)?);
            out.line(format!(
                "{time} {} {} {}",
                line.direction.arrow(),
                paint(BOLD, visible(&line.label)),
                visible(&text)
            ));
        }
    }
    Ok(Exit::Done)
}

/// Prints the outcome of a command: only the result if all went well, and otherwise the story.
/// The start of the result may have been `shown` already.
pub fn outcome(out: &Output, session: &Session, call: &Call, shown: &str) -> Result<()> {
    if out.is_json {
        out.json(&Report::new(session, call)?);
        return Ok(());
    }
    tell(out, session, call, false, shown)
}

pub fn headline(session: &Session, call: &Call) -> String {
    let took = call.took(session.now()).map(|took| format!(" · {}", duration(took))).unwrap_or_default();
    format!(
        "{}  {} {}  {}",
        paint(state_style(call.state()).bold(), call.state().label()),
        fit(&call.subject.peer, 40),
        paint(BOLD, fit(call.subject.title(), 60)),
        paint(DIM, format!("runs {}{took} · call {}", call.runs(), call.id)),
    )
}

fn tell(out: &Output, session: &Session, call: &Call, is_whole: bool, shown: &str) -> Result<()> {
    let fact = |label: &str, text: String| out.line(format!("  {} {text}", paint(DIM, format!("{label:<10}"))));
    let is_smooth =
        call.state() == State::Done && matches!(&call.attempts[..], [only] if only.succeeded()) && call.runs().max == 1;
    let is_smooth = is_smooth && call.faults().is_empty() && call.compensates().is_none();
    out.line(headline(session, call));
    if is_whole || !is_smooth {
        out.line(visible(&call.why()));
        out.line("");
        if is_whole {
            fact("started", format!("{} in session {}", local(call.opened.wall, "%F %T"), visible(session.id())));
            call.parent.into_iter().for_each(|parent| fact("part of", format!("call {parent}")));
            let json = crate::json::compact(&session.arguments(call)?.0);
            fact("arguments", if call.gaps.arguments && json == "null" { "unknown".into() } else { fit(&json, 4_096) });
        }
        call.key.iter().for_each(|key| fact("key", format!("{}{}", visible(key.as_str()), call.key_remark())));
        let dialect = session.fold.number(call.id).and_then(|number| session.fold.dialect(number));
        dialect.into_iter().for_each(|dialect| fact("speaks", dialect.to_string()));
        fact("contract", call.terms());
        if let Some(budget) = call.budget(session.now()) {
            fact("budget", budget.describe());
        }
        steps(out, session, call);
    } else if let Some(task) = call.task() {
        // It is what `send --task` needs in order to continue.
        fact("task", visible(task.id.as_str()).into_owned());
    }
    // A command that has printed its outcome goes on to close the connection that an orphan is on.
    let flags = call.flags().filter(|flag| is_whole || *flag != Flag::Orphan || call.rules.finds_tasks());
    flags.for_each(|flag| fact("flag", format!("{}: {}", paint(BAD, flag.name()), flag.meaning())));
    call.notes().iter().for_each(|note| fact("note", paint(DOUBT, visible(note))));
    let answer = session.answer(call)?.map(|answer| answer.readable()).unwrap_or_default();
    let answer =
        answer.strip_prefix(shown).filter(|_| !shown.is_empty()).map_or(&*answer, |rest| rest.trim_start_matches('\n'));
    if !answer.is_empty() {
        if is_whole || !is_smooth || call.task().is_some() {
            out.line("");
        }
        out.line(visible_lines(answer));
    }
    let advice =
        advice(call).into_iter().filter(|(action, _)| is_whole || *action != "cancel" || call.rules.finds_tasks());
    for (number, (action, effect)) in advice.enumerate() {
        let quote = |word: &str| visible(&shlex::try_quote(word).unwrap_or_default()).into_owned();
        let id = |task: Option<&Task>| task.map(|task| quote(task.id.as_str())).unwrap_or_default();
        let command = match (action, call.stopped()) {
            ("resolve", _) => format!("resolve {} --ran|--not-run", call.id),
            ("retry", Some(Stop::Unapproved)) => format!("retry {} --yes", call.id),
            ("answer", _) => format!("send {} TEXT --task {}", quote(&session.peer_argument(call)), id(call.task())),
            ("cancel --task", _) => format!("cancel {} --task {}", call.id, id(call.spare_task())),
            _ => format!("{action} {}", call.id),
        };
        let command = paint(ACCENT, format!("indoubt {command}"));
        out.line(format!("{}  {command}  {}", if number == 0 { "\n" } else { "" }, paint(DIM, visible(&effect))));
    }
    Ok(())
}

pub fn steps(out: &Output, session: &Session, call: &Call) {
    for beat in beats(call, session.now()) {
        let when = paint(DIM, format!("{:>7}", format!("+{}", duration(beat.from.since(call.opened.steady)))));
        let text = paint(tone_style(beat.tone), visible(&beat.text));
        out.line(format!("  {} {when}  {text}", paint(DIM, format!("{:<10}", beat.label))));
    }
}

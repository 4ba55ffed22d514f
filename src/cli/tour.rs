//! `demo --headless`: the demo's story, with the operator's part played too.

use anyhow::{Context as _, Result};

use super::follow::follow;
use super::output::{BOLD, DIM, PLAIN, paint, state_style};
use super::{Context, Exit, story};
use crate::call::{Approval, Call, Goal, State};
use crate::demo::{SCENES, Stage};
use crate::host::{self, Action};
use crate::session::{Handle, Report, Session};
use crate::text::visible;

pub async fn play(context: &Context, stage: &Stage) -> Result<Exit> {
    let mut interruption = std::pin::pin!(host::interruption());
    let (desk, out) = (&context.desk, &context.out);
    let say = |text: &str| {
        if !out.is_json {
            out.line(format!("\n{}", paint(BOLD, text)));
        }
    };
    let mut handles: Vec<Handle> = Vec::new();
    for scene in &SCENES {
        say(scene.narration);
        let handle = tokio::select! {
            handle = scene.play(desk) => handle?,
            () = &mut interruption => return Ok(Exit::Failed),
        };
        tell(context, &Session::load(&handle.path)?, &handle)?;
        handles.push(handle);
    }
    for handle in &handles {
        let (narration, action) = match Session::load(&handle.path)?.call(handle.call).map(|call| call.state()) {
            Some(State::InDoubt) => ("The operator verifies the charge.", Action::order(Goal::Verify, Approval::Ask)),
            Some(State::Held) => ("The operator approves the refund.", Action::Approve { arguments: None }),
            _ => continue,
        };
        say(narration);
        desk.act(handle, 0, action).await?;
        tell(context, &follow(context, handle, Call::is_active, interruption.as_mut()).await?, handle)?;
    }

    say("The shop's true ledger, next to our verdicts:");
    let (ledger, mut rows, mut exit) = (stage.ledger(), Vec::new(), Exit::Done);
    for handle in &handles {
        let session = Session::load(&handle.path)?;
        let call = session.call(handle.call).context("the demo lost a call")?;
        if out.is_json {
            out.json(&Report::new(&session, call)?);
        }
        let (truth, runs) = (ledger.effects_of(call), call.runs());
        if truth.is_some_and(|truth| !(runs.min..=runs.max).contains(&truth)) {
            exit = Exit::Failed;
        }
        rows.push([
            (format!("{} {}", call.subject.name, session.brief(call)), PLAIN),
            (call.state().label().to_owned(), state_style(call.state())),
            (call.attempts.len().to_string(), PLAIN),
            (runs.to_string(), PLAIN),
            truth.map_or(("none: it is a read".into(), DIM), |truth| (truth.to_string(), BOLD)),
        ]);
    }
    if !out.is_json {
        out.table(["CALL", "STATE", "TRIES", "RUNS", "LEDGER"], &rows);
    }
    Ok(exit)
}

fn tell(context: &Context, session: &Session, handle: &Handle) -> Result<()> {
    let (call, out) = (session.call(handle.call).context("the demo lost a call")?, &context.out);
    if !out.is_json {
        out.line(story::headline(session, call));
        story::steps(out, session, call);
        out.line(format!("  {}", visible(&call.why())));
    }
    out.flush()
}

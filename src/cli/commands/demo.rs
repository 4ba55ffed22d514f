//! `demo --headless`: runs the demo's scenes, and makes the operator's decisions too.

use anyhow::{Context as _, Result};

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::follow::follow;
use crate::cli::output::{BOLD, DIM, PLAIN, paint, state_style};
use crate::cli::story;
use crate::demo::{self, DemoHome, SCENES};
use crate::engine::{Approval, Call, Flag, Goal, State};
use crate::protocol::a2a;
use crate::runtime::{self, Action};
use crate::session::{CallLocator, Report, Session};
use crate::util::text::sanitize;

const ANSWER: &str = "With the neighbour";

pub async fn play(context: &Context, stage: &DemoHome) -> Result<Exit> {
    let mut interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let (desk, out) = (&context.desk, &context.out);
    let say = |text: &str| {
        if !out.is_json {
            out.line(format!("\n{}", paint(BOLD, text)));
        }
    };
    let mut handles: Vec<CallLocator> = Vec::new();
    for scene in &SCENES {
        say(scene.narration);
        let handle = scene.begin(desk).await?;
        tokio::select! {
            rested = demo::wait_until_idle(desk, &handle) => rested?,
            () = &mut interruption => return Ok(Exit::Failed),
        }
        print_call(context, &Session::load(&handle.path)?, &handle)?;
        handles.push(handle);
    }
    for mut handle in handles.clone() {
        let session = Session::load(&handle.path)?;
        let call = session.call(handle.call).context("the demo lost a call")?;
        let (narration, action) = match call.state() {
            _ if call.has(Flag::Orphan) => ("The operator cancels the orphan.", Some(Action::Cancel)),
            State::InDoubt => ("The operator verifies the charge.", Some(Action::order(Goal::Verify, Approval::Ask))),
            State::Held => ("The operator approves the refund.", Some(Action::Approve { arguments: None })),
            State::NeedsInput => ("The operator answers the question.", None),
            _ => continue,
        };
        say(narration);
        if let Some(action) = action {
            desk.act(&handle, 0, action).await?;
        } else {
            handle = demo::send(desk, ANSWER, call.task().map(|task| task.id.as_str())).await?;
            handles.push(handle.clone());
        }
        print_call(context, &follow(context, &handle, Call::is_active, interruption.as_mut()).await?, &handle)?;
    }

    say("The true ledger, next to our verdicts:");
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
            (format!("{} {}", call.target.name, session.argument_summary(call)), PLAIN),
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

fn print_call(context: &Context, session: &Session, handle: &CallLocator) -> Result<()> {
    let (call, out) = (session.call(handle.call).context("the demo lost a call")?, &context.out);
    if !out.is_json {
        out.line(story::headline(session, call));
        story::steps(out, session, call);
        out.line(format!("  {}", sanitize(&call.explain())));
        let output = session.answer(call)?.and_then(|answer| answer.a2a_result()).map(|task| a2a::task::output(&task));
        for line in output.unwrap_or_default().lines() {
            out.line(format!("  {} {}", paint(DIM, "│"), sanitize(line)));
        }
    }
    out.flush()
}

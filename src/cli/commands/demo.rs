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

pub async fn play(context: &Context, demo_home: &DemoHome) -> Result<Exit> {
    let mut interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let runtime = &context.runtime;
    let out = &context.out;
    let narrate = |text: &str| {
        if !out.is_json {
            out.line(format!("\n{}", paint(BOLD, text)));
        }
    };
    let mut locators: Vec<CallLocator> = Vec::new();
    for scene in &SCENES {
        narrate(scene.narration);
        let locator = scene.begin(runtime).await?;
        tokio::select! {
            idle = demo::wait_until_idle(runtime, &locator) => idle?,
            () = &mut interruption => return Ok(Exit::Failed),
        }
        print_call(context, &Session::load(&locator.path)?, &locator)?;
        locators.push(locator);
    }
    for mut locator in locators.clone() {
        let session = Session::load(&locator.path)?;
        let call = session.call(locator.call).context("the demo lost a call")?;
        let Some((narration, action)) = operator_step(call) else { continue };
        narrate(narration);
        if let Some(action) = action {
            runtime.act(&locator, 0, action).await?;
        } else {
            locator = demo::send(runtime, ANSWER, call.task().map(|task| task.id.as_str())).await?;
            locators.push(locator.clone());
        }
        print_call(context, &follow(context, &locator, Call::is_active, interruption.as_mut()).await?, &locator)?;
    }

    narrate("The true ledger, next to our verdicts:");
    let ledger = demo_home.ledger();
    let mut rows = Vec::new();
    let mut exit = Exit::Done;
    for locator in &locators {
        let session = Session::load(&locator.path)?;
        let call = session.call(locator.call).context("the demo lost a call")?;
        if out.is_json {
            out.json(&Report::new(&session, call)?);
        }
        let effects = ledger.effects_of(call);
        let runs = call.runs();
        if effects.is_some_and(|effects| !(runs.min..=runs.max).contains(&effects)) {
            exit = Exit::Failed;
        }
        rows.push([
            (format!("{} {}", call.target.name, session.payloads().argument_summary(call)), PLAIN),
            (call.state().label().to_owned(), state_style(call.state())),
            (call.attempts.len().to_string(), PLAIN),
            (runs.to_string(), PLAIN),
            effects.map_or(("none: it is a read".into(), DIM), |effects| (effects.to_string(), BOLD)),
        ]);
    }
    if !out.is_json {
        out.table(["CALL", "STATE", "TRIES", "RUNS", "LEDGER"], &rows);
    }
    Ok(exit)
}

/// The operator's next step for a call, if any. Without an action, the operator answers its question.
fn operator_step(call: &Call) -> Option<(&'static str, Option<Action>)> {
    if call.has(Flag::Orphan) {
        return Some(("The operator cancels the orphan.", Some(Action::Cancel)));
    }
    match call.state() {
        State::InDoubt => Some(("The operator verifies the charge.", Some(Action::order(Goal::Verify, Approval::Ask)))),
        State::Held => Some(("The operator approves the refund.", Some(Action::Approve { arguments: None }))),
        State::NeedsInput => Some(("The operator answers the question.", None)),
        _ => None,
    }
}

fn print_call(context: &Context, session: &Session, locator: &CallLocator) -> Result<()> {
    let call = session.call(locator.call).context("the demo lost a call")?;
    let out = &context.out;
    if !out.is_json {
        out.line(story::headline(session, call));
        story::print_steps(out, session, call);
        out.line(format!("  {}", sanitize(&call.explain())));
        let output = session
            .payloads()
            .answer(call)?
            .and_then(|answer| answer.a2a_result())
            .map(|task| a2a::task::output(&task));
        for line in output.unwrap_or_default().lines() {
            out.line(format!("  {} {}", paint(DIM, "│"), sanitize(line)));
        }
    }
    out.flush()
}

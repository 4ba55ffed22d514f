//! Tells the calls of other sessions that one of their tasks has been answered.

use crate::engine::{Approval, Call, Goal, TaskId};
use crate::protocol::a2a::message;
use crate::runtime::api::Runtime;
use crate::runtime::error::Error;
use crate::runtime::operator::request::Action;
use crate::session::{CallLocator, Selection, Session};
use crate::util::poll;

/// If a call answers a task, updates the calls in other sessions that have that task. First the task is
/// transferred to the answering call, and once that is idle they refresh the task.
pub async fn sync_answered_task(runtime: &Runtime, answer: &CallLocator) -> Result<(), Error> {
    // Loading the session for each call of a playbook would take quadratic time.
    if matches!(runtime.read_call(answer, answered_task), Ok(Ok(None))) {
        return Ok(());
    }
    let mut session = Session::load(&answer.path)?;
    let Some(call) = session.call(answer.call) else { return Ok(()) };
    let Some(task) = answered_task(&session, call)? else { return Ok(()) };
    let peer = call.target.clone();
    let mut earlier = Vec::new();
    for listing in runtime
        .store
        .select(Selection::Notable, drop)?
        .iter()
        .filter(|other| other.summary.open_tasks > 0 && other.path != answer.path)
    {
        let other = Session::load(&listing.path)?;
        let calls = other.state.calls_with_task(peer.identity, &task).iter().map(|index| &other.calls()[*index]);
        earlier.extend(calls.filter(|call| call.is_listed()).map(|call| other.locator(call)));
    }
    if earlier.is_empty() {
        return Ok(());
    }
    let hand_on = Action::HandOn { task: task.clone(), to: answer.call };
    type Test = fn(&Call) -> bool;
    let steps: [(Test, Action); 2] = [
        (|call| call.is_active() && call.tasks().is_empty(), hand_on),
        (Call::is_active, Action::order(Goal::Verify, Approval::NobodyToAsk)),
    ];
    let mut unresponsive = std::pin::pin!(runtime.until_owner_is_unresponsive(answer));
    for (is_waiting, action) in steps {
        while session.call(answer.call).is_some_and(is_waiting) {
            tokio::select! {
                () = poll::pause_or(runtime.changed()) => {}
                error = &mut unresponsive => return Err(error),
            }
            runtime.check_recordings()?;
            session.poll(u64::MAX)?;
        }
        if session.call(answer.call).is_some_and(|call| call.tasks().iter().any(|known| known.id == task)) {
            for handle in &earlier {
                runtime.act(handle, 0, action.clone()).await?;
            }
        }
    }
    Ok(())
}

/// The task that a send's message names.
fn answered_task(session: &Session, call: &Call) -> Result<Option<TaskId>, Error> {
    if !call.is_send() {
        return Ok(None);
    }
    Ok(message::task(&serde_json::from_str(&session.payloads().arguments(call)?.0).unwrap_or_default()))
}

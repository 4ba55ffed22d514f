//! The operator's actions on tasks, and on several calls at once.

use crate::engine::actions::is_answerable;
use crate::engine::{Call, CancelState, Task, TaskId};
use crate::protocol::a2a::SEND_NAME;
use crate::runtime::{self, MessageBuilder};
use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::overlays::form::Purpose;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::worker::request::Request;
use crate::util::json::Object;
use crate::util::text::{plural, truncate};

/// How many calls a question names.
const MAX_NAMED: usize = 6;

impl App<'_> {
    /// Answers a task, or continues it with a new one if it has ended.
    pub fn send_to_task(&mut self, call_ref: CallRef, task: &TaskId, text: &str) -> Result<(), String> {
        if text.trim().is_empty() {
            return Err("Type what to tell the agent, or press esc.".into());
        }
        let (session, call) = self.get(call_ref);
        let peer =
            runtime::resolve_peer(&self.shared.source, session, call, None, true).map_err(|error| error.to_string())?;
        let draft =
            MessageBuilder { text: Some(text.into()), task: Some(task.as_str().into()), ..MessageBuilder::default() };
        self.submit_form(
            &Purpose::Call { peer: Box::new(peer.into_agent()), tool: SEND_NAME.into() },
            draft.into_message()?,
        );
        Ok(())
    }

    /// Sends the message that a form's fields make up. Returns whether the form can close.
    pub fn send_draft(&mut self, purpose: &Purpose, fields: Object) -> bool {
        let draft = serde_json::from_value::<MessageBuilder>(fields.into()).map_err(|error| error.to_string());
        match draft.and_then(MessageBuilder::into_message) {
            Ok(message) => self.submit_form(purpose, message),
            Err(problem) => {
                self.overlays.push(Overlay::notice("Nothing was sent", problem));
                false
            }
        }
    }

    pub fn orphans(&self) -> impl Iterator<Item = CallRef> {
        let waiting = self.views.attention.unfiltered.rows.iter().map(|row| row.call_ref);
        waiting.filter(|call_ref| self.shared.sessions.is_orphan(*call_ref))
    }

    pub fn cancel_orphans(&mut self) {
        let orphans: Vec<CallRef> = self.orphans().collect();
        if orphans.is_empty() {
            self.show_toast("There are no orphans.", Severity::Plain);
        } else {
            self.cancel_all(&orphans, "orphan");
        }
    }

    /// Asks first, and cancels only the calls that were there to be seen.
    pub fn cancel_all(&mut self, call_refs: &[CallRef], noun: &str) {
        let name =
            |call_ref: &CallRef| format!("• {} {}", self.get(*call_ref).1.target.peer, self.actions(*call_ref).label());
        let mut lines: Vec<String> =
            call_refs.iter().take(MAX_NAMED).map(|call_ref| truncate(&name(call_ref), 66)).collect();
        if call_refs.len() > MAX_NAMED {
            lines.push(format!("  and {} more", call_refs.len() - MAX_NAMED));
        }
        let handles = call_refs.iter().map(|call_ref| self.get(*call_ref)).map(|(session, call)| session.locator(call));
        let effect = Effect::Request(Request::CancelAll(handles.collect()));
        self.overlays.push(Overlay::Dialog(Dialog {
            title: format!("Cancel {}?", plural(call_refs.len(), noun)),
            text: lines.join("\n") + "\n\nA peer may refuse, and cancelling undoes nothing.",
            options: vec![DialogOption { keys: &["y"], label: "ask each peer to cancel", is_dangerous: true, effect }],
        }));
    }

    /// What quitting would do to the calls in flight, and to the tasks that wait.
    pub fn quit_warning(&self) -> String {
        let (sends, calls): (Vec<&Call>, Vec<&Call>) =
            self.shared.sessions.in_flight().partition(|call| call.has_tasks());
        let is_ours = |call: &&Call| call.engine_run.as_ref().is_some_and(|run| run.goal.may_send());
        let mut waiting = self.views.attention.unfiltered.rows.iter().map(|row| self.get(row.call_ref).1);
        let is_asking = waiting.any(|call| call.is_send() && is_answerable(call));
        let costs = [
            (
                !calls.is_empty(),
                "Quitting cancels what is in flight. A write that was already sent may still run, and will be in doubt.",
            ),
            (
                sends.iter().any(is_ours),
                "Each task that was sent from here is cancelled, which undoes nothing. One whose peer does not \
                 confirm that is listed as an orphan at the next start.",
            ),
            (!sends.iter().all(is_ours), "A task that you are only attached to goes on, and is listed as an orphan."),
            (is_asking, "A task that waits for your answer goes on waiting."),
        ];
        Vec::from_iter(costs.into_iter().filter_map(|(applies, cost)| applies.then_some(cost))).join("\n\n")
    }
}

/// What has come of the latest request to cancel one of a call's tasks.
pub fn cancel_outcome(call: &Call) -> Option<(String, Severity)> {
    let task: &Task = call.tasks().iter().max_by_key(|task| task.cancel.as_ref().map(|cancel| cancel.requested))?;
    let id = format!("{:.12}", task.id);
    Some(match (task.cancel_state()?, &task.cancel.as_ref()?.problem) {
        (CancelState::Confirmed, _) => {
            (format!("Cancel confirmed for task {id}. That undoes nothing."), Severity::Good)
        }
        (CancelState::TooLate, _) => {
            (format!("Too late to cancel: task {id} {}.", task.phase.predicate()), Severity::Doubt)
        }
        (CancelState::Requested, None) => {
            (format!("Cancel requested, and not confirmed: task {id} may still be running."), Severity::Doubt)
        }
        (CancelState::Requested, Some(problem)) => {
            (format!("Cancelling task {id} failed: {}", problem.text), Severity::Bad)
        }
    })
}

//! The dialogs for actions on a call. Anything that may run a write again asks first, and says what may happen.

use crate::engine::{Approval, Explainer, Goal};
use crate::runtime::Action;
use crate::tui::call_actions::{CallActions, rerun_warning};
use crate::tui::effect::Effect;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::worker::harness::HarnessJob;
use crate::tui::worker::request::Request;
use crate::util::text::plural;

/// Whether an action is sent at once, or after a dialog.
pub enum Next {
    Send(Effect),
    Open(Box<Overlay>),
}

impl CallActions<'_> {
    pub fn confirm(&self, verb: &str, text: String, options: Vec<DialogOption>) -> Overlay {
        Overlay::Dialog(Dialog { title: format!("{verb} {}?", self.label()), text, options })
    }

    pub fn approve_always(&self) -> Overlay {
        let target = &self.call.target;
        let text = format!(
            "Every call of {} in this session of {} will be sent without asking, whatever its arguments.",
            target.name, target.peer
        );
        let effect = self.effect(Action::Grant);
        let option = DialogOption { keys: &["y"], label: "approve this one and the rest", is_dangerous: true, effect };
        self.confirm("Always approve", text, vec![option])
    }

    pub fn retry(&self) -> Next {
        let call = self.call;
        let order = |goal: Goal| self.effect(Action::order(goal, Approval::Ask));
        if call.runs().max == 0 {
            return Next::Send(order(Goal::Complete));
        }
        let text = format!("{}\n\nIts contract is {}", rerun_warning(call), Explainer::new(call).contract());
        let options = vec![
            DialogOption {
                keys: &["y", "enter"],
                label: "verify first if it can, and send it only if that is safe",
                is_dangerous: false,
                effect: order(Goal::Complete),
            },
            DialogOption {
                keys: &["F"],
                label: "force: send it now, even if it then runs twice",
                is_dangerous: true,
                effect: order(Goal::Force),
            },
        ];
        Next::Open(Box::new(self.confirm("Retry", text, options)))
    }

    pub fn resolve(&self) -> Overlay {
        let resolution = |ran: bool| self.effect(Action::Resolve { ran });
        let mut options = vec![
            DialogOption { keys: &["r"], label: "it ran", is_dangerous: false, effect: resolution(true) },
            DialogOption {
                keys: &["N"],
                label: "it did not run and no longer can, so it may be sent again",
                is_dangerous: true,
                effect: resolution(false),
            },
        ];
        let mut text = "The verdict will rest on your word, so check with the peer first.".to_owned();
        // A tool call's task shows only that the work was accepted, so an unreachable task may not have run.
        let call = self.call;
        if let Some(task) =
            call.sent_task().or(call.deferred_task().filter(|task| task.phase.is_open() && task.poll_failure.is_none()))
        {
            options.truncate(1);
            text = format!(
                "It started task {}, so it cannot be resolved as not run. Resolving it stops nothing.\n\n{text}",
                task.id
            );
        }
        self.confirm("Resolve", text, options)
    }

    pub fn replay(&self) -> Next {
        let CallActions { session, call, .. } = *self;
        let replay =
            |approval| Effect::Request(Request::Replay { locator: session.locator(call), edit: None, approval });
        // Another user's recording may call a write a read, so it is not trusted.
        if !call.is_write() && self.sessions.store.own_session_path(session.path()).is_some() {
            return Next::Send(replay(Approval::Ask));
        }
        let rival = self.arguments_without_key().and_then(|arguments| self.rival_of_replay(&arguments));
        let rival = rival.map(|rival| format!(" {}", rival.warning())).unwrap_or_default();
        let text = format!(
            "{}{rival}\n\nA replay is a new call with a new key, so the peer will run it.",
            rerun_warning(call)
        );
        let answer = DialogOption {
            keys: &["y"],
            label: "send it as a new call",
            is_dangerous: true,
            effect: replay(Approval::Granted),
        };
        Next::Open(Box::new(self.confirm("Replay", text, vec![answer])))
    }

    /// Of two tasks for one key, the operator chooses which to stop.
    pub fn cancel(&self) -> Next {
        let call = self.call;
        let all = self.effect(Action::Cancel);
        let Some((lead, spare)) = call.task().zip(call.spare_task()) else {
            return Next::Send(all);
        };
        let text = format!(
            "Its key has {}. Task {} {}, and the spare one, {}, {}.\n\nCancelling undoes nothing that a task has done.",
            plural(call.tasks().len(), "task"),
            lead.id,
            lead.phase.predicate(),
            spare.id,
            spare.phase.predicate(),
        );
        let one = self.effect(Action::CancelTasks { only: Some(spare.id.as_str().into()), against: None });
        let options = vec![
            DialogOption { keys: &["s"], label: "cancel only the spare task", is_dangerous: false, effect: one },
            DialogOption { keys: &["A"], label: "cancel all its tasks", is_dangerous: true, effect: all },
        ];
        Next::Open(Box::new(self.confirm("Cancel a task of", text, options)))
    }

    pub fn compensate(&self) -> Overlay {
        let CallActions { session, call, .. } = *self;
        let effect = Effect::Request(Request::Run(HarnessJob::Compensate(session.locator(call))));
        let text = "This sends the call that its playbook or its tool's rule gives for undoing it. That is a write \
                    like any other, and is made only once.";
        let answer = DialogOption { keys: &["y"], label: "send the compensation", is_dangerous: true, effect };
        self.confirm("Compensate", text.into(), vec![answer])
    }
}

//! Sends the arguments or the message that the operator has filled in.

use anyhow::{Result, bail};
use serde_json::Value;

use super::rivals::{NewWrite, Rival};
use super::{lookup, resources};
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, TaskId};
use crate::protocol::a2a::SEND_NAME;
use crate::runtime::{self, Action, ArgumentInput, Edit, MessageBuilder, NewCall};
use crate::session::CallRef;
use crate::tui::call_actions::CallActions;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::overlays::DialogOption;
use crate::tui::overlays::form::Purpose;
use crate::tui::sessions::OpenSessions;
use crate::tui::shared::Shared;
use crate::tui::worker::harness::HarnessJob;
use crate::tui::worker::lookup::LookupRequest;
use crate::tui::worker::request::Request;
use crate::util::json::Object;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Submission {
    Sent,
    /// A dialog asks for confirmation, or says what is wrong. The form stays open beneath it.
    NotSent,
}

/// Sends a form's arguments.
pub fn send(purpose: &Purpose, arguments: Object, sessions: &OpenSessions, feedback: &mut Feedback) -> Submission {
    try_send(purpose, arguments, sessions, feedback).unwrap_or_else(|problem| {
        feedback.open_notice("Nothing was sent", problem);
        Submission::NotSent
    })
}

fn try_send(
    purpose: &Purpose,
    arguments: Object,
    sessions: &OpenSessions,
    feedback: &mut Feedback,
) -> Result<Submission> {
    let actions = |call_ref: &CallRef| CallActions::new(sessions, *call_ref);
    match purpose {
        Purpose::Call { peer, tool } => {
            return Ok(send_new_call(Peer::clone(peer), tool, arguments, sessions, feedback));
        }
        Purpose::Draft(purpose) => {
            let draft: MessageBuilder = serde_json::from_value(arguments.into())?;
            return try_send(purpose, draft.into_message()?, sessions, feedback);
        }
        // These forms have more ways to end than being sent, and their own modules handle all of them.
        Purpose::Answer(..) | Purpose::Login(_) => return Ok(Submission::NotSent),
        Purpose::Fetch { peer, entry } => {
            feedback.request(Request::Fetch(peer.clone(), resources::entry_request(entry, arguments)?));
        }
        Purpose::Read(peer) => feedback.request(Request::Fetch(peer.clone(), resources::uri_request(&arguments))),
        Purpose::Lookup { call, tool } => {
            lookup::request(call.clone(), LookupRequest::Read { tool: tool.clone(), arguments }, feedback);
        }
        Purpose::Approve(call_ref) => actions(call_ref).act(Action::Approve { arguments: Some(arguments) }, feedback),
        Purpose::Resume(call_ref) => resume_with(actions(call_ref), Edit::Arguments(arguments), feedback),
        Purpose::Result(call_ref) => {
            resume_with(actions(call_ref), Edit::Result(Value::from(arguments).to_string()), feedback);
        }
        Purpose::Replay(call_ref) => {
            let (session, call) = sessions.timeline.get(*call_ref);
            let approval = if call.is_write() { Approval::Granted } else { Approval::Ask };
            let rival = actions(call_ref).rival_of_replay(&arguments);
            let request = Request::Replay { locator: session.locator(call), edit: Some(arguments), approval };
            return Ok(send_unless_rival(request, rival, feedback));
        }
        Purpose::Probe { peer, tool } => {
            let new = NewCall::new(Peer::clone(peer), tool, ArgumentInput::Json(arguments), Approval::Granted);
            feedback.request(Request::Run(HarnessJob::PlanProbe(Box::new(new))));
        }
    }
    Ok(Submission::Sent)
}

/// Resumes a paused call with an edit, and leaves its session stepping if it was.
fn resume_with(actions: CallActions<'_>, edit: Edit, feedback: &mut Feedback) {
    let steps = actions.session.state.breakpoints.stepping;
    actions.act(Action::Resume { edit: Some(edit), steps }, feedback);
}

/// Answers a task, or continues it with a new task if it has ended.
pub fn send_to_task(
    call_ref: CallRef,
    task: &TaskId,
    text: &str,
    shared: &Shared<'_>,
    feedback: &mut Feedback,
) -> Result<()> {
    if text.trim().is_empty() {
        bail!("Type what to tell the agent, or press esc.");
    }
    let (session, call) = shared.get(call_ref);
    let peer = runtime::resolve_peer(&shared.loader, session, call, None, runtime::Provenance::Own)?;
    let draft =
        MessageBuilder { text: Some(text.into()), task: Some(task.as_str().into()), ..MessageBuilder::default() };
    let message = draft.into_message()?;
    send_new_call(peer.into_agent(), SEND_NAME, message, &shared.sessions, feedback);
    Ok(())
}

/// Sends a new call, or asks first if an equal or similar write may already have run.
fn send_new_call(
    peer: Peer,
    tool: &str,
    arguments: Object,
    sessions: &OpenSessions,
    feedback: &mut Feedback,
) -> Submission {
    let rules = peer.rules(tool, &RuleOverrides::default()).rules;
    let rival =
        NewWrite { peer: &peer.name, tool, arguments: &arguments, rules: &rules, replays: None }.rival(sessions);
    let new = NewCall::new(peer, tool, ArgumentInput::Json(arguments), Approval::Ask);
    send_unless_rival(Request::Call(Box::new(new)), rival, feedback)
}

fn send_unless_rival(request: Request, rival: Option<Rival<'_>>, feedback: &mut Feedback) -> Submission {
    let Some(rival) = rival else {
        feedback.request(request);
        return Submission::Sent;
    };
    let text = format!("{} A new call would run as well.", rival.warning());
    let effect = Effect::Request(request);
    let option = DialogOption { keys: &["y"], label: "send it as a new call", is_dangerous: true, effect };
    feedback.open(rival.call.confirm("Repeat", text, vec![option]));
    Submission::NotSent
}

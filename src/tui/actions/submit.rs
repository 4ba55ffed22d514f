//! Acts on a form or a prompt that the operator has filled in.

use serde_json::Value;

use super::message_fields::is_same_request;
use super::peers::peer_from;
use super::resources::typed_uri;
use crate::config::Peer;
use crate::engine::{Approval, State};
use crate::runtime::{Action, ArgumentInput, Edit, NewCall};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::overlays::DialogOption;
use crate::tui::overlays::form::Purpose;
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::worker::harness::HarnessJob;
use crate::tui::worker::request::Request;
use crate::util::json::Object;

impl App<'_> {
    /// Sends a form's arguments. Returns false if the operator has a question to answer first.
    pub fn submit_form(&mut self, purpose: &Purpose, arguments: Object) -> bool {
        match purpose {
            Purpose::Call { peer, tool } => return self.send_new_call(Peer::clone(peer), tool, arguments),
            Purpose::Draft(purpose) => return self.send_draft(purpose, arguments),
            Purpose::Fetch { peer, entry } => return self.send_entry(peer, entry, arguments),
            // These forms have more ways to end than being sent, and their own modules handle all of them.
            Purpose::Answer(..) | Purpose::Login(_) => return false,
            Purpose::Approve(call_ref) => self.act(*call_ref, Action::Approve { arguments: Some(arguments) }),
            Purpose::Resume(call_ref) => self.resume_with(*call_ref, Edit::Arguments(arguments)),
            Purpose::Result(call_ref) => self.resume_with(*call_ref, Edit::Result(Value::from(arguments).to_string())),
            Purpose::Replay(call_ref) => {
                let (session, call) = self.get(*call_ref);
                let approval = if call.is_write() { Approval::Granted } else { Approval::Ask };
                self.request(Request::Replay { locator: session.locator(call), edit: Some(arguments), approval });
            }
            Purpose::Probe { peer, tool } => {
                let new = NewCall::new(Peer::clone(peer), tool, ArgumentInput::Json(arguments), Approval::Granted);
                self.request(Request::Run(HarnessJob::PlanProbe(Box::new(new))));
            }
            Purpose::Read(peer) => self.fetch(Peer::clone(peer), typed_uri(&arguments)),
        }
        true
    }

    /// Sends a new call, or asks first and returns false if an equal write may already have run.
    fn send_new_call(&mut self, peer: Peer, tool: &str, arguments: Object) -> bool {
        let duplicate = self.shared.sessions.timeline.order().iter().copied().rfind(|call_ref| {
            let call = self.get(*call_ref).1;
            *call.target.peer == *peer.name
                && *call.target.name == *tool
                && call.is_write()
                && (matches!(call.state(), State::InDoubt | State::Running) || call.open_question().is_some())
                && self
                    .actions(*call_ref)
                    .arguments_without_key()
                    .is_some_and(|earlier| is_same_request(call, &earlier, &arguments))
        });
        let new = NewCall::new(peer, tool, ArgumentInput::Json(arguments), Approval::Ask);
        let effect = Effect::Request(Request::Call(Box::new(new)));
        match duplicate {
            None => self.effects.push(effect),
            Some(duplicate) => {
                let text = format!(
                    "Call {} asked for exactly this, and may have run. A new call would run as well.",
                    self.get(duplicate).1.id
                );
                let option = DialogOption { keys: &["y"], label: "send it as a new call", is_dangerous: true, effect };
                self.overlays.push(self.actions(duplicate).confirm("Repeat", text, vec![option]));
            }
        }
        duplicate.is_none()
    }

    /// Acts on the answer to a prompt, or returns what is wrong with it.
    pub fn submit_prompt(&mut self, kind: &PromptKind, text: &str) -> Result<(), String> {
        match kind {
            PromptKind::Filter(_) => self.set_filter(text)?,
            PromptKind::Search(_) => {}
            PromptKind::DenyReason(call_ref) => {
                let reason = Some(text.trim().to_owned()).filter(|reason| !reason.is_empty());
                self.act(*call_ref, Action::Deny { reason });
            }
            PromptKind::Task(call_ref, task) => self.send_to_task(*call_ref, task, text)?,
            PromptKind::ConnectAgent if !text.contains("://") => {
                return Err("Type a URL that starts with http:// or https://.".into());
            }
            PromptKind::ConnectAgent => {
                let peer = self.shared.source.load().and_then(|config| config.choose(text.trim(), &[]));
                self.connect(peer.map_err(|error| error.to_string())?.into_agent(), false);
            }
            PromptKind::Connect => {
                let (peer, is_configured) = peer_from(&self.shared.source, text)?;
                self.connect(peer, is_configured);
            }
            PromptKind::ExportTo(from, format) => self.export(from, *format, text)?,
            PromptKind::ReplayAgainst(file, peer) => self.replay_against(file, peer.clone(), text)?,
            PromptKind::PruneAge => self.plan_pruning(text)?,
            PromptKind::Breakpoints(target, point) => self.set_breakpoints(*target, *point, text)?,
            PromptKind::Faults(target) => self.set_faults(*target, text)?,
            PromptKind::Playbook => self.run_playbook(text)?,
            PromptKind::Prompt(opening) => self.prompt_model(opening, text)?,
        }
        Ok(())
    }
}

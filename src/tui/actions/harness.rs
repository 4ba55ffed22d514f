//! Starting whole sessions from the screen: a conversation, a playbook, a probe or a compensation.

use super::recordings::typed_path;
use crate::config::playbook::Playbook;
use crate::session::{Severity, format_local_time};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Launch, ViewId};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::sessions::ConversationRef;
use crate::tui::views::agent::conversations;
use crate::tui::worker::harness::{ConversationStart, HarnessJob};
use crate::tui::worker::request::Request;

impl App<'_> {
    pub fn launch(&mut self, launch: Launch) {
        if launch == Launch::Conversations {
            self.pick_conversation();
            return;
        }
        if self.refuses_in_past() {
            return;
        }
        let conversation =
            if self.view == ViewId::Agent { self.views.agent.locator(self.shared.timeline()) } else { None };
        let question = match (launch, conversation.zip(self.views.agent.selected_turn())) {
            (Launch::Playbook, _) => PromptKind::Playbook,
            (Launch::Probe, _) => {
                self.open_probe();
                return;
            }
            (Launch::FollowUp, Some(_)) if self.views.agent.running_group(self.shared.timeline()).is_some() => {
                self.show_toast("The model is still at work. Wait, or press x to stop it.", Severity::Plain);
                return;
            }
            (Launch::FollowUp, Some((conversation, _))) => {
                PromptKind::Prompt(ConversationStart::FollowUp(conversation))
            }
            (Launch::Fork, Some((conversation, turn))) => {
                PromptKind::Prompt(ConversationStart::Fork(conversation, turn))
            }
            (Launch::FollowUp | Launch::Fork, None) => {
                self.show_toast("Press 6, and select a turn of a conversation first.", Severity::Plain);
                return;
            }
            _ => PromptKind::Prompt(ConversationStart::New),
        };
        self.overlays.push(Overlay::prompt(question, ""));
    }

    pub fn prompt_model(&mut self, start: &ConversationStart, text: &str) -> Result<(), String> {
        let prompt = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        if prompt.is_none() && !matches!(start, ConversationStart::Fork(..)) {
            return Err("Type what the model is to do, or press esc.".into());
        }
        self.request(Request::Run(HarnessJob::Converse(start.clone(), prompt)));
        Ok(())
    }

    /// Takes a file, and perhaps the id of a run to resume.
    pub fn run_playbook(&mut self, text: &str) -> Result<(), String> {
        let words = shlex::split(text).unwrap_or_default();
        let ([file] | [file, _]) = &words[..] else {
            return Err("Type a playbook's file, and then the id of a run if it is to go on with one.".into());
        };
        let config = self.shared.source.load().map_err(|error| error.to_string())?;
        match Playbook::read(&typed_path(file), &config) {
            Ok(playbook) => self.request(Request::Run(HarnessJob::Playbook(Box::new(playbook), words.get(1).cloned()))),
            Err(error) => self.overlays.push(Overlay::notice("Nothing was sent", error.to_string())),
        }
        Ok(())
    }

    pub fn confirm_probe(&mut self, number: usize, text: String) {
        // This question may come up in the middle of other keys, so its answer is a key that has no other use.
        let effect = Effect::Request(Request::Run(HarnessJob::Probe(number)));
        let options = vec![DialogOption {
            keys: &["W"],
            label: "send these writes, which nothing undoes",
            is_dangerous: true,
            effect,
        }];
        self.overlays.push(Overlay::Dialog(Dialog { title: "Probe it?".into(), text, options }));
    }

    fn pick_conversation(&mut self) {
        let entry = |conversation_ref: ConversationRef| {
            let session = &self.shared.sessions.timeline.sessions[conversation_ref.session];
            let group = session.call(conversation_ref.id)?;
            let label = format!(
                "{}  {}",
                format_local_time(group.opened.wall, "%F %T"),
                session.payloads().argument_summary(group)
            );
            Some((label, conversation_ref.id.to_string(), Choice::Conversation(conversation_ref)))
        };
        let entries: Vec<_> = conversations(self.shared.timeline()).into_iter().rev().filter_map(entry).collect();
        if entries.is_empty() {
            self.show_toast("No open session holds a conversation.", Severity::Plain);
        } else {
            self.overlays.push(Overlay::Picker(Picker::new("Conversations", entries.into_iter())));
        }
    }
}

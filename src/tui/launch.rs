//! Starting whole sessions from the screen: a conversation, a playbook, a probe or a compensation.

use super::app::{App, Effect, View};
use super::keymap::Launch;
use super::overlay::{Answer, Choice, Dialog, Overlay, Picker, Question};
use super::recordings::typed_path;
use super::runner::{Opening, Task};
use super::talks::{Thread, threads};
use super::worker::Request;
use crate::config::playbook::Playbook;
use crate::session::{Spot, Tone, local};

impl App<'_> {
    pub fn launch(&mut self, launch: Launch) {
        if launch == Launch::Conversations {
            return self.pick_conversation();
        } else if self.refuses_in_past() {
            return;
        }
        let conversation = self.talks.handle(&self.library.timeline).filter(|_| self.view == View::Agent);
        let question = match (launch, conversation.zip(self.talks.selected_turn())) {
            (Launch::Playbook, _) => Question::Playbook,
            (Launch::Probe, _) => return self.open_probe(),
            (Launch::FollowUp, Some(_)) if self.is_talking() => {
                return self.say("The model is still at work. Wait, or press x to stop it.", Tone::Plain);
            }
            (Launch::FollowUp, Some((conversation, _))) => Question::Prompt(Opening::FollowUp(conversation)),
            (Launch::Fork, Some((conversation, turn))) => Question::Prompt(Opening::Fork(conversation, turn)),
            (Launch::FollowUp | Launch::Fork, None) => {
                return self.say("Press 6, and select a turn of a conversation first.", Tone::Plain);
            }
            _ => Question::Prompt(Opening::New),
        };
        self.overlays.push(Overlay::prompt(question, ""));
    }

    /// Whether the conversation in sight is still being worked on, in whichever process.
    pub fn is_talking(&self) -> bool {
        self.talking_scope().is_some()
    }

    /// The scope that cancelling the conversation in sight has to reach.
    pub fn talking_scope(&self) -> Option<Spot> {
        let Thread { session: number, id } = self.talks.thread()?;
        let session = &self.library.timeline.sessions[number];
        let mut scopes = session.fold.under_way().filter(|(_, call)| call.is_scope());
        let (call, _) = scopes.find(|(call, _)| session.conversation_of(*call) == Some(id))?;
        Some(Spot { session: number as u32, call: call as u32 })
    }

    pub fn prompt_model(&mut self, opening: &Opening, text: &str) -> Result<(), String> {
        let prompt = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        if prompt.is_none() && !matches!(opening, Opening::Fork(..)) {
            return Err("Type what the model is to do, or press esc.".into());
        }
        self.ask(Request::Run(Task::Talk(opening.clone(), prompt)));
        Ok(())
    }

    /// Takes a file, and perhaps the id of a run to go on with.
    pub fn run_playbook(&mut self, text: &str) -> Result<(), String> {
        let words = shlex::split(text).unwrap_or_default();
        let ([file] | [file, _]) = &words[..] else {
            return Err("Type a playbook's file, and then the id of a run if it is to go on with one.".into());
        };
        let config = self.source.load().map_err(|error| error.to_string())?;
        match Playbook::read(&typed_path(file), &config) {
            Ok(playbook) => self.ask(Request::Run(Task::Playbook(Box::new(playbook), words.get(1).cloned()))),
            Err(error) => self.overlays.push(Overlay::notice("Nothing was sent", error.to_string())),
        }
        Ok(())
    }

    pub fn compensate(&mut self, spot: Spot) {
        let (session, call) = self.get(spot);
        let effect = Effect::Ask(Request::Run(Task::Compensate(session.handle(call))));
        let text = "This sends the call that its playbook or its tool's rule gives for undoing it. That is a write \
                    like any other, and is made only once.";
        let answer = Answer { keys: &["y"], label: "send the compensation", is_dangerous: true, effect };
        self.confirm("Compensate", spot, text.into(), vec![answer]);
    }

    pub fn confirm_probe(&mut self, number: usize, text: String) {
        // This question may come up in the middle of other keys, so its answer is a key that has no other use.
        let effect = Effect::Ask(Request::Run(Task::Probe(number)));
        let answers =
            vec![Answer { keys: &["W"], label: "send these writes, which nothing undoes", is_dangerous: true, effect }];
        self.overlays.push(Overlay::Dialog(Dialog { title: "Probe it?".into(), text, answers }));
    }

    fn pick_conversation(&mut self) {
        let entry = |thread: Thread| {
            let session = &self.library.timeline.sessions[thread.session];
            let scope = session.call(thread.id)?;
            let label = format!("{}  {}", local(scope.opened.wall, "%F %T"), session.brief(scope));
            Some((label, thread.id.to_string(), Choice::Conversation(thread)))
        };
        match Vec::from_iter(threads(&self.library.timeline).into_iter().rev().filter_map(entry)) {
            entries if entries.is_empty() => self.say("No open session holds a conversation.", Tone::Plain),
            entries => self.overlays.push(Overlay::Picker(Picker::new("Conversations", entries.into_iter()))),
        }
    }
}

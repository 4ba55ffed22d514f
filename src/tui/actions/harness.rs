//! Starts a harness: a conversation, a playbook or a probe.

use anyhow::{Result, bail};

use super::peers;
use super::recordings::typed_path;
use crate::config::ConfigLoader;
use crate::config::playbook::Playbook;
use crate::engine::Time;
use crate::session::query::transcript::AgentTranscript;
use crate::session::{Severity, Timeline, format_local_time};
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{Launch, ViewId};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::{Dialog, DialogOption};
use crate::tui::panes::Panes;
use crate::tui::sessions::ConversationRef;
use crate::tui::shared::Shared;
use crate::tui::views::agent::llm_loop::conversations;
use crate::tui::views::agent::transcripts;
use crate::tui::worker::harness::{ConversationStart, HarnessJob};
use crate::tui::worker::request::Request;
use crate::util::text::excerpt;

pub fn launch(launch: Launch, shared: &Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) {
    if launch != Launch::Conversations && feedback.refuses_in_past(shared) {
        return;
    }
    match launch {
        Launch::Conversations => pick_conversation(shared.timeline(), feedback),
        Launch::Playbook => feedback.open_prompt(PromptKind::Playbook, ""),
        Launch::Probe => peers::open_probe(shared, panes, feedback),
        Launch::Ask => feedback.open_prompt(PromptKind::Prompt(ConversationStart::New), ""),
        Launch::FollowUp | Launch::Fork => continue_conversation(launch, shared.timeline(), panes, feedback),
    }
}

fn continue_conversation(launch: Launch, timeline: &Timeline, panes: &Panes, feedback: &mut Feedback) {
    let Some(agent) = panes.views.agent.llm_loop() else {
        feedback.show_toast(
            "A coding agent's session can only be read here. Go on with it in that agent.",
            Severity::Plain,
        );
        return;
    };
    let conversation = if panes.view == ViewId::Agent { agent.locator(timeline) } else { None };
    let Some((conversation, turn)) = conversation.zip(agent.selected_turn()) else {
        feedback.show_toast("Press 6, and select a turn of a conversation first.", Severity::Plain);
        return;
    };
    if launch == Launch::Fork {
        feedback.open_prompt(PromptKind::Prompt(ConversationStart::Fork(conversation, turn)), "");
    } else if agent.running_group(timeline).is_some() {
        feedback.show_toast("The model is still at work. Wait, or press x to stop it.", Severity::Plain);
    } else {
        feedback.open_prompt(PromptKind::Prompt(ConversationStart::FollowUp(conversation)), "");
    }
}

pub fn conversation_request(start: &ConversationStart, text: &str) -> Result<Request> {
    let prompt = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    if prompt.is_none() && !matches!(start, ConversationStart::Fork(..)) {
        bail!("Type what the model is to do, or press esc.");
    }
    Ok(Request::Run(HarnessJob::Converse(start.clone(), prompt)))
}

/// `text` names a file, and optionally the id of a run to resume.
pub fn run_playbook(text: &str, loader: &ConfigLoader, feedback: &mut Feedback) -> Result<()> {
    let words = shlex::split(text).unwrap_or_default();
    let ([file] | [file, _]) = &words[..] else {
        bail!("Type a playbook's file, and then the id of a run if it is to go on with one.");
    };
    match Playbook::read(&typed_path(file), &loader.load()?) {
        Ok(playbook) => feedback.request(Request::Run(HarnessJob::Playbook(Box::new(playbook), words.get(1).cloned()))),
        Err(error) => feedback.open_notice("Nothing was sent", error),
    }
    Ok(())
}

pub fn confirm_probe(number: usize, text: String) -> Dialog {
    // This dialog may open while the user is typing, so its key is one that has no other use.
    let effect = Effect::Request(Request::Run(HarnessJob::Probe(number)));
    let option =
        DialogOption { keys: &["W"], label: "send these writes, which nothing undoes", is_dangerous: true, effect };
    Dialog { title: "Probe it?".into(), text, options: vec![option] }
}

fn pick_conversation(timeline: &Timeline, feedback: &mut Feedback) {
    let entry = |conversation_ref: ConversationRef| {
        let session = &timeline.sessions[conversation_ref.session];
        let group = session.call(conversation_ref.id)?;
        let label = format!(
            "{}  {}",
            format_local_time(group.opened.wall, "%F %T"),
            session.payloads().argument_summary(group)
        );
        Some((label, conversation_ref.id.to_string(), Choice::Conversation(conversation_ref)))
    };
    let transcript_entry = |index: usize| {
        let session = &timeline.sessions[index];
        let started = format_local_time(Time(session.started().as_microsecond()), "%F %T");
        let prompt = AgentTranscript::of(session).first_prompt().unwrap_or_default();
        let agent = session.state.agent.as_ref().map(|agent| agent.agent.clone()).unwrap_or_default();
        (format!("{started}  {}", excerpt(&prompt)), agent, Choice::Transcript(index))
    };
    let mut entries: Vec<_> = conversations(timeline).into_iter().rev().filter_map(entry).collect();
    entries.extend(transcripts(timeline).into_iter().rev().map(transcript_entry));
    if entries.is_empty() {
        feedback.show_toast("No open session holds a conversation.", Severity::Plain);
    } else {
        feedback.open_picker(Picker::new("Conversations", entries.into_iter()));
    }
}

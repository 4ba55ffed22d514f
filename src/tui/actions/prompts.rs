//! The keys of a one-line prompt, and the action that each kind of prompt leads to.

use anyhow::{Result, bail};
use crossterm::event::KeyEvent;

use super::find_peer::{self, NamedBy};
use super::{debugger, harness, peers, recordings, submit};
use crate::runtime::Action;
use crate::tui::call_actions::CallActions;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{self, Motion};
use crate::tui::overlays::prompt::{Prompt, PromptKind};
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;

/// Returns the prompt if it stays open.
pub fn press(
    mut prompt: Prompt,
    key: KeyEvent,
    shared: &mut Shared<'_>,
    panes: &mut Panes,
    feedback: &mut Feedback,
) -> Option<Prompt> {
    match (keymap::key_name(key).as_str(), &prompt.kind) {
        ("esc" | "ctrl-c", kind) => {
            match kind {
                PromptKind::Filter(before) => panes.replace_filter(before, shared),
                PromptKind::Search(before) => panes.views.catalog.search(before),
                _ => {}
            }
            return None;
        }
        ("enter", kind) => match submit_text(kind, &prompt.input.text(), shared, panes, feedback) {
            Ok(()) => return None,
            Err(problem) => prompt.problem = Some(problem.to_string()),
        },
        ("up", PromptKind::Filter(_) | PromptKind::Search(_)) => panes.go(Motion::Up),
        ("down", PromptKind::Filter(_) | PromptKind::Search(_)) => panes.go(Motion::Down),
        _ => {
            if prompt.input.press(key) {
                apply_edit(&mut prompt, shared, panes);
            }
        }
    }
    Some(prompt)
}

/// A filter or a search takes effect as it is typed.
pub fn apply_edit(prompt: &mut Prompt, shared: &mut Shared<'_>, panes: &mut Panes) {
    prompt.problem = None;
    match prompt.kind {
        PromptKind::Filter(_) => {
            prompt.problem = panes.set_filter(&prompt.input.text(), shared).err().map(|error| error.to_string());
        }
        PromptKind::Search(_) => panes.views.catalog.search(&prompt.input.text()),
        _ => {}
    }
}

/// Acts on a prompt's text. An error says what is wrong with the text, and keeps the prompt open.
fn submit_text(
    kind: &PromptKind,
    text: &str,
    shared: &mut Shared<'_>,
    panes: &mut Panes,
    feedback: &mut Feedback,
) -> Result<()> {
    match kind {
        PromptKind::Filter(_) => panes.set_filter(text, shared)?,
        PromptKind::Search(_) => {}
        PromptKind::DenyReason(call_ref) => {
            let reason = Some(text.trim().to_owned()).filter(|reason| !reason.is_empty());
            CallActions::new(&shared.sessions, *call_ref).act(Action::Deny { reason }, feedback);
        }
        PromptKind::Task(call_ref, task) => submit::send_to_task(*call_ref, task, text, shared, feedback)?,
        PromptKind::ConnectAgent => {
            if !text.contains("://") {
                bail!("Type a URL that starts with http:// or https://.");
            }
            let peer = shared.loader.load()?.choose(text.trim(), &[])?;
            peers::connect(peer.into_agent(), NamedBy::Address, shared, panes, feedback);
        }
        PromptKind::Connect => {
            let (peer, named_by) = find_peer::parse(&shared.loader, text)?;
            peers::connect(peer, named_by, shared, panes, feedback);
        }
        PromptKind::ExportTo(from, format) => recordings::export(from, *format, text, feedback)?,
        PromptKind::ReplayAgainst(file, recorded_peer) => {
            let (against, _) = find_peer::parse(&shared.loader, text)?;
            recordings::replay(file, recorded_peer.clone(), against, feedback);
        }
        PromptKind::PruneAge => recordings::plan_pruning(text, feedback)?,
        PromptKind::Breakpoints(target, point) => {
            feedback.request(debugger::breakpoints_request(*target, *point, text, &shared.sessions)?);
        }
        PromptKind::Faults(target) => feedback.request(debugger::faults_request(*target, text, &shared.sessions)?),
        PromptKind::Playbook => harness::run_playbook(text, &shared.loader, feedback)?,
        PromptKind::Prompt(start) => feedback.request(harness::conversation_request(start, text)?),
    }
    Ok(())
}

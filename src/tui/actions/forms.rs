//! The keys and commands of a form.

use std::time::Instant;

use crossterm::event::KeyEvent;

use super::elicitation::Elicitations;
use super::login;
use super::submit::{self, Submission};
use crate::session::Severity;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{self, Command, FormCommand, KeyContext};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::shared::Shared;
use crate::tui::typing::REACTION_TIME;
use crate::tui::widgets::cursor::Step;

/// Returns the form if it stays open.
pub fn press(
    mut form: Box<Form>,
    key: KeyEvent,
    shared: &Shared<'_>,
    elicitations: &mut Elicitations,
    feedback: &mut Feedback,
) -> Option<Box<Form>> {
    match keymap::command(key, KeyContext::Form) {
        Some(Command::Form(command)) if form.accepts(command) => run(form, command, shared, elicitations, feedback),
        _ => {
            form.opened_at = None;
            form.press(key);
            Some(form)
        }
    }
}

/// Returns the form if it stays open.
pub fn run(
    mut form: Box<Form>,
    command: FormCommand,
    shared: &Shared<'_>,
    elicitations: &mut Elicitations,
    feedback: &mut Feedback,
) -> Option<Box<Form>> {
    use FormCommand::{Browse, Close, Decline, ForceSend, Sample, Send};
    let is_answer = matches!(command, Send | ForceSend | Decline | Sample | Browse);
    // A key that is held down keeps being refused.
    if form.opened_at.take().is_some_and(|since| is_answer && since.elapsed() < REACTION_TIME) {
        form.opened_at = Some(Instant::now());
        feedback.show_toast("This has only just opened, so nothing was done. Look, and press again.", Severity::Doubt);
        return Some(form);
    }
    if matches!(form.purpose, Purpose::Answer(..)) && (is_answer || command == Close) {
        return elicitations.finish_form(form, command, shared, feedback);
    }
    if is_answer && let Purpose::Login(page) = &form.purpose {
        let page = page.clone();
        login::run_in_form(&mut form, &page, command, feedback);
        return Some(form);
    }
    match command {
        Close => return None,
        Decline | Sample | Browse => {}
        FormCommand::Copy => {
            if let Some(page) = form.page() {
                feedback.copy(page.into());
            }
        }
        FormCommand::Suggest => form.take_suggestion(),
        FormCommand::Scroll(motion) => form.scroll(motion),
        FormCommand::Next => form.step(Step::Next),
        FormCommand::Previous => form.step(Step::Previous),
        FormCommand::Raw => form.toggle_raw(),
        FormCommand::Editor => {
            if let Some(json) = form.json() {
                feedback.effects.push(Effect::Edit(json));
            }
        }
        Send | ForceSend => {
            let validation = if command == ForceSend { Validation::AllowIfRepeated } else { Validation::Strict };
            if let Some(arguments) = form.submit(validation)
                && submit::send(&form.purpose, arguments, &shared.sessions, feedback) == Submission::Sent
            {
                return None;
            }
        }
    }
    Some(form)
}

/// Puts the text from the user's editor into the open form.
pub fn apply_editor_result(text: anyhow::Result<String>, feedback: &mut Feedback) {
    match (feedback.overlays.last_mut(), text) {
        (Some(Overlay::Form(form)), Ok(text)) => form.set_json(&text),
        (_, Err(error)) => feedback.show_toast(error.to_string(), Severity::Bad),
        _ => {}
    }
}

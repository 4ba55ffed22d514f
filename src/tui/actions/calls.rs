//! Carries out the operator's commands on the selected call.

use std::time::Instant;

use super::confirm::Next;
use super::elicitation::Elicitations;
use super::resources::{self, Refetch};
use super::tasks;
use crate::engine::{Approval, CallKind, Goal, PausePoint};
use crate::runtime::{self, Action};
use crate::session::{CallRef, Severity};
use crate::tui::call_actions::CallActions;
use crate::tui::details::Details;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{Command, ViewId};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::topic::Tab;
use crate::tui::views::catalog::CatalogView;
use crate::tui::widgets::cursor::Cursor;

/// The call that a command applies to. In a conversation, a cancel ends the whole conversation unless a tool call is
/// selected.
pub fn target<'a>(command: Command, shared: &'a Shared<'_>, panes: &Panes) -> Option<CallActions<'a>> {
    let actions = |call_ref: CallRef| CallActions::new(&shared.sessions, call_ref);
    let selected = panes.selected(shared).map(actions);
    if panes.view != ViewId::Agent || command != Command::Cancel {
        return selected;
    }
    let tool_call = selected.filter(|selected| runtime::is_replayable(selected.call) && selected.is_enabled(command));
    let group = panes.views.agent.llm_loop().and_then(|llm_loop| llm_loop.running_group(shared.timeline()));
    tool_call.or(group.map(actions)).or(selected)
}

/// Runs a command on the selected call, or says why it cannot.
pub fn run(
    command: Command,
    shared: &Shared<'_>,
    panes: &mut Panes,
    elicitations: &mut Elicitations,
    feedback: &mut Feedback,
) {
    let Some(target) = target(command, shared, panes) else {
        feedback.show_toast("Select a call first.", Severity::Plain);
        return;
    };
    if !target.is_enabled(command) {
        feedback.show_toast(target.why_disabled(command), Severity::Plain);
        return;
    }
    let resumes = matches!(command, Command::Resume | Command::Step);
    if panes.view != ViewId::Agent && !resumes {
        panes.call_list_mut().stop_following();
    }
    if command == Command::Replay && target.must_be_retyped() {
        edit(target, &panes.views.catalog, feedback);
        return;
    }
    // These commands can act without a dialog that names the call. A key that is held down keeps being refused.
    let is_immediate =
        resumes || matches!(command, Command::Approve | Command::Cancel | Command::Retry | Command::Replay);
    if is_immediate && panes.selection_moved_at.is_some() {
        panes.selection_moved_at = Some(Instant::now());
        feedback
            .show_toast("The selection has just moved, so nothing was done. Look, and press again.", Severity::Doubt);
        return;
    }

    let CallActions { call, call_ref, .. } = target;
    let catalog = &mut panes.views.catalog;
    let is_idle_fetch = call.kind() == CallKind::Fetch && !call.is_active();
    match command {
        Command::Approve => target.act(Action::Approve { arguments: None }, feedback),
        Command::Grant => feedback.open(target.approve_always()),
        Command::Deny => feedback.open_prompt(PromptKind::DenyReason(call_ref), ""),
        Command::Verify => target.act(Action::order(Goal::Verify, Approval::Ask), feedback),
        Command::Cancel => proceed(target.cancel(), feedback),
        Command::CancelTree => feedback.open_dialog(tasks::confirm_cancel(&target.subtree(), "call", &shared.sessions)),
        Command::Attach => target.act(Action::order(Goal::Attach, Approval::Ask), feedback),
        Command::Answer if !call.is_send() => elicitations.open(call_ref, shared, feedback),
        Command::Answer | Command::Continue => prompt_for_task(target, &mut panes.details, feedback),
        Command::Save => feedback.effects.push(Effect::Save(call_ref)),
        Command::OpenFiles => feedback.effects.push(Effect::OpenFiles(call_ref)),
        Command::Retry => proceed(target.retry(), feedback),
        Command::Resolve => feedback.open(target.resolve()),
        Command::Replay if is_idle_fetch => resources::refetch(call_ref, Refetch::Unchanged, shared, catalog, feedback),
        Command::Replay => proceed(target.replay(), feedback),
        Command::Edit if is_idle_fetch => resources::refetch(call_ref, Refetch::Edited, shared, catalog, feedback),
        Command::Edit if call.paused() == Some(PausePoint::Result) => feedback.open_form(target.result_form()),
        Command::Edit => edit(target, catalog, feedback),
        Command::Compensate => feedback.open(target.compensate()),
        Command::Resume => target.act(Action::Resume { edit: None, steps: false }, feedback),
        Command::Step => target.act(Action::Resume { edit: None, steps: true }, feedback),
        _ => {}
    }
}

fn proceed(next: Next, feedback: &mut Feedback) {
    match next {
        Next::Send(effect) => feedback.effects.push(effect),
        Next::Open(dialog) => feedback.open(*dialog),
    }
}

fn edit(target: CallActions<'_>, catalog: &CatalogView, feedback: &mut Feedback) {
    match target.arguments_form(catalog) {
        Some(form) => feedback.open_form(form),
        None => feedback.show_toast("Its arguments are not a JSON object that can be edited.", Severity::Bad),
    }
}

fn prompt_for_task(target: CallActions<'_>, details: &mut Details, feedback: &mut Feedback) {
    // The task's question has to be visible while it is answered.
    details.tab = Tab::Story;
    details.cursor = Cursor::default();
    if let Some(task) = target.call.task() {
        feedback.open_prompt(PromptKind::Task(target.call_ref, task.id.clone()), "");
    }
}

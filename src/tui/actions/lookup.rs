//! The steps for a doubt with no verify rule: pick a read, fill in its form, point at the effect, and save the rule.

use crate::lookup::{self, Offer, Proposal, Read};
use crate::runtime::Action;
use crate::session::{CallLocator, Severity};
use crate::tui::call_actions::CallActions;
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::Command;
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::places::PlaceList;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::shared::Shared;
use crate::tui::widgets::cursor::Fold;
use crate::tui::worker::lookup::{LookupReply, LookupRequest};
use crate::tui::worker::request::Request;
use crate::util::text::{cell, excerpt, truncate};

/// The most columns for a read's name in the picker, and for a place in a dialog.
const MAX_NAME_WIDTH: usize = 32;
const MAX_PLACE_WIDTH: usize = 66;

pub fn request(call: CallLocator, request: LookupRequest, feedback: &mut Feedback) {
    if let LookupRequest::Read { tool, .. } = &request {
        feedback.show_toast(format!("Reading with {tool}…"), Severity::Plain);
    }
    feedback.request(Request::Lookup(call, request));
}

pub fn handle_reply(call: CallLocator, reply: LookupReply, shared: &Shared<'_>, feedback: &mut Feedback) {
    let actions = shared.sessions.locate(&call).map(|call_ref| CallActions::new(&shared.sessions, call_ref));
    feedback.toast = None;
    match reply {
        LookupReply::Offered(offer) => show_reads(&call, offer, feedback),
        LookupReply::Read(result) => {
            let label = actions.map_or_else(|| format!("call {}", call.call), |actions| actions.label());
            open_beneath(Overlay::Places(Box::new(PlaceList::new(call, label, result))), feedback);
        }
        // The operator has closed the result, or has pressed the key twice.
        LookupReply::Proposed { .. } if !matches!(feedback.overlays.last(), Some(Overlay::Places(list)) if list.call == call) =>
            {}
        LookupReply::Proposed { described, proposal } => {
            let resolve = actions.filter(|actions| actions.is_enabled(Command::Resolve));
            let resolve = resolve.map(|actions| actions.effect(Action::Resolve { ran: true }));
            feedback.open_dialog(confirm(call, &described, proposal, resolve));
        }
        LookupReply::Accepted(lookup::Accepted { file, warning }) => {
            feedback.show_toast(format!("It ran. The rule is saved in {}.", file.display()), Severity::Good);
            if let Some(warning) = warning {
                feedback.open_notice("The rule is saved", warning);
            }
        }
    }
}

fn show_reads(call: &CallLocator, offer: Offer, feedback: &mut Feedback) {
    if let Some(notice) = &offer.notice {
        feedback.show_toast(notice, Severity::Doubt);
    }
    let Some(width) = offer.reads.iter().map(|read| read.tool.len().min(MAX_NAME_WIDTH)).max() else {
        return feedback.open_notice("Nothing to verify with", offer.advice());
    };
    let entry = |read: Read| {
        let arguments = read.describe_arguments();
        let about = if arguments.is_empty() { &read.description } else { &arguments };
        let label = format!("{}  {}", cell(&read.tool, width), excerpt(about));
        (label, String::new(), Choice::Read(call.clone(), Box::new(read)))
    };
    let picker = Picker::new("No verify rule. Look for its effect with", offer.reads.into_iter().map(entry));
    open_beneath(Overlay::Picker(picker), feedback);
}

/// A peer may be slow to answer, and its answer must not take keys that are meant for something opened since.
fn open_beneath(overlay: Overlay, feedback: &mut Feedback) {
    feedback.overlays.insert(0, overlay);
}

pub fn form(call: CallLocator, read: Read) -> Form {
    let title = format!("Look for the effect with {}", read.tool);
    let mut form = Form::new(title, Purpose::Lookup { call, tool: read.tool }, read.schema, read.arguments);
    form.cursor.at = form.fields.iter().position(|entry| read.missing.contains(&entry.field.name)).unwrap_or(0);
    form
}

/// Runs a command on a result. Returns the result if it stays open.
pub fn run(
    mut list: Box<PlaceList>,
    command: Command,
    shared: &Shared<'_>,
    feedback: &mut Feedback,
) -> Option<Box<PlaceList>> {
    match command {
        Command::Back | Command::Quit => return None,
        Command::Go(motion) => list.go(motion),
        Command::Fold => list.set_fold(Fold::Closed),
        Command::Unfold => list.set_fold(Fold::Open),
        Command::Open | Command::Resolve | Command::Verify if feedback.refuses_in_past(shared) => {}
        Command::Open => {
            if let Some(place) = list.selected() {
                request(list.call.clone(), LookupRequest::Propose { result: list.result.clone(), place }, feedback);
            }
        }
        Command::Resolve => {
            let actions = CallActions::new(&shared.sessions, shared.sessions.locate(&list.call)?);
            if actions.is_enabled(command) {
                feedback.open(actions.resolve());
            } else {
                feedback.show_toast(actions.why_disabled(command), Severity::Plain);
            }
        }
        Command::Verify => {
            request(list.call, LookupRequest::Offer, feedback);
            return None;
        }
        _ => {}
    }
    Some(list)
}

/// Shows a rule before it is saved, or why there is none. `resolve` marks the call as having run, if it is in doubt.
fn confirm(
    call: CallLocator,
    place: &str,
    proposal: Result<Box<Proposal>, lookup::Error>,
    resolve: Option<Effect>,
) -> Dialog {
    let option = |keys, label, effect| DialogOption { keys, label, is_dangerous: false, effect };
    let title = format!("Is this its effect? {}", truncate(place, MAX_PLACE_WIDTH));
    let resolves = resolve.is_some();
    let mut options = Vec::from_iter(resolve.map(|effect| option(&["r"], "it ran; save no rule", effect)));
    let proposal = match proposal {
        Ok(proposal) => proposal,
        Err(problem) => return Dialog { title, text: capitalize(&format!("{problem}.")), options },
    };
    let rule = proposal.rule.text();
    let destination = match &proposal.file {
        Ok(file) => format!("It matches this place, and would go in {}.", file.display()),
        Err(problem) => format!("It matches this place, but cannot be saved: {problem}."),
    };
    let text = format!("{rule}\n{destination} {}", proposal.notes.join(" "));
    options.push(option(&["c"], "copy the rule", Effect::Copy(rule)));
    if proposal.file.is_ok() {
        let label = if resolves { "it ran; save the rule for later calls" } else { "save the rule for later calls" };
        options
            .insert(0, option(&["y"], label, Effect::Request(Request::Lookup(call, LookupRequest::Accept(proposal)))));
    }
    Dialog { title, text, options }
}

fn capitalize(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

//! The commands on whole recordings: export, check, compare, replay, serve and prune.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::config::Peer;
use crate::replay::export::Format;
use crate::replay::rerun;
use crate::session::{PruneMode, Session, Severity, Timeline};
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{FileCommand, ViewId};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::report::Report;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::panes::Panes;
use crate::tui::sessions::{OpenSessions, picker_label};
use crate::tui::shared::Shared;
use crate::tui::worker::file_jobs::{FileJob, plain};
use crate::tui::worker::request::Request;
use crate::util::commands::quote;
use crate::util::text::parse_duration;

const PRUNE_AGE: &str = "30d";

pub fn run(command: FileCommand, shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    if matches!(command, FileCommand::Prune | FileCommand::Replay) && feedback.refuses_in_past(shared) {
        return;
    }
    if command == FileCommand::Prune {
        feedback.open_prompt(PromptKind::PruneAge, PRUNE_AGE);
        return;
    }
    let Some(index) = current_session(shared, panes) else {
        feedback.show_toast("No session is open.", Severity::Plain);
        return;
    };
    let sessions = &shared.timeline().sessions;
    let session = &sessions[index];
    let path = session.path().to_owned();
    if !path.is_file() && !session.is_followed() {
        feedback.show_toast("This takes a file that can be read again, and not a pipe.", Severity::Plain);
        return;
    }
    let peer = match panes.selected(shared).filter(|call_ref| call_ref.session as usize == index) {
        Some(call_ref) => Some(shared.get(call_ref).1.target.peer.to_string()),
        None => session.state.peers.first().map(|peer| peer.record.name.clone()),
    };
    match command {
        FileCommand::Export(format) => {
            let stem = session.id().replace(|character: char| !character.is_alphanumeric(), "-");
            let name = format!("{stem:.80}.{}", extension(format));
            feedback.open_prompt(PromptKind::ExportTo(path, format), &name);
        }
        FileCommand::Check if shared.is_live => start(FileJob::Check(vec![path]), feedback),
        FileCommand::Check => {
            start(FileJob::Check(files(sessions).map(|(_, session)| session.path().into()).collect()), feedback);
        }
        FileCommand::Compare => pick_session_to_compare(index, shared.timeline(), feedback),
        FileCommand::Replay => feedback.open_prompt(PromptKind::ReplayAgainst(path, peer), ""),
        FileCommand::Serve => {
            let file = quote(&std::path::absolute(&path).unwrap_or(path).to_string_lossy());
            let mut command_line = format!("indoubt serve {file}");
            if let Some(peer) = peer
                && session.state.peers.len() > 1
            {
                command_line += &format!(" --peer={}", quote(&peer));
            }
            let title = "Run this in the peer's place; --listen ADDR speaks HTTP".into();
            feedback.open(Overlay::Report(Report::new(title, vec![plain(command_line)])));
        }
        FileCommand::Prune => {}
    }
}

/// The session that was picked, or else the selected call's session, or else the latest.
fn current_session(shared: &Shared<'_>, panes: &Panes) -> Option<usize> {
    let timeline = shared.timeline();
    let on_wire = (panes.view == ViewId::Wire)
        .then_some(panes.views.wire.session)
        .filter(|index| *index < timeline.sessions.len());
    let selected = panes.selected(shared).or(panes.call_list().selected()).map(|call_ref| call_ref.session as usize);
    on_wire.or(timeline.focus).or(selected).or(timeline.sessions.len().checked_sub(1))
}

fn start(job: FileJob, feedback: &mut Feedback) {
    feedback.effects.push(Effect::FileJob(job));
}

fn pick_session_to_compare(index: usize, timeline: &Timeline, feedback: &mut Feedback) {
    match &files(&timeline.sessions).filter(|(other, _)| *other != index).collect::<Vec<_>>()[..] {
        [] => feedback.show_toast("It takes two sessions. Press s to open another.", Severity::Plain),
        [(other, _)] => compare([index, *other], timeline, feedback),
        several => {
            let entry = |&(other, session): &(usize, &Session)| {
                (picker_label(session), String::new(), Choice::Compare(index, other))
            };
            feedback.open_picker(Picker::new("Compare it with", several.iter().rev().map(entry)));
        }
    }
}

/// Compares the sessions with these indices, from the earlier to the later.
pub fn compare(mut indices: [usize; 2], timeline: &Timeline, feedback: &mut Feedback) {
    indices.sort_by_key(|index| (timeline.sessions[*index].started(), *index));
    let [before, after] = indices.map(|index| timeline.sessions[index].path().to_owned());
    start(FileJob::Compare { before, after }, feedback);
}

pub fn export(from: &Path, format: Format, to: &str, feedback: &mut Feedback) -> Result<()> {
    let to = typed_path(to);
    if to.as_os_str().is_empty() || to.symlink_metadata().is_ok() {
        bail!("Type the name of a file that does not exist yet.");
    }
    start(FileJob::Export { from: from.to_owned(), to, format }, feedback);
    Ok(())
}

/// Sends a recording's reads to a live peer.
pub fn replay(file: &Path, recorded_peer: Option<String>, against: Peer, feedback: &mut Feedback) {
    feedback.show_toast(format!("Sending the reads to {}…", against.name), Severity::Plain);
    let options =
        rerun::Options { against, recorded_peer, sends_writes: false, is_approved: false, ignored: Vec::new() };
    feedback.request(Request::Rerun(file.to_owned(), Box::new(options)));
}

/// Starts a dry run, so that the confirmation can say which sessions would be removed.
pub fn plan_pruning(age: &str, feedback: &mut Feedback) -> Result<()> {
    start(FileJob::Prune { age: parse_duration(age)?, mode: PruneMode::DryRun }, feedback);
    Ok(())
}

pub fn confirm_pruning(age: Duration, text: String, feedback: &mut Feedback) {
    // This dialog may open while the user is typing, so its key is not `y`, which also copies.
    let effect = Effect::FileJob(FileJob::Prune { age, mode: PruneMode::Remove });
    let options = vec![DialogOption { keys: &["P"], label: "remove them", is_dangerous: true, effect }];
    feedback.toast = None;
    let title = format!("Prune sessions older than {}?", humantime::format_duration(age));
    feedback.open_dialog(Dialog { title, text, options });
}

pub fn finish_pruning(removed: &[PathBuf], text: String, sessions: &mut OpenSessions, feedback: &mut Feedback) {
    feedback.toast = None;
    for path in removed {
        sessions.close(path);
    }
    feedback.open_notice("Prune", text);
}

/// Reads a typed path, and expands a leading `~/` as a shell would.
pub fn typed_path(text: &str) -> PathBuf {
    match (text.trim().strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(text.trim()),
    }
}

/// The sessions that can be read again, with their indices.
fn files(sessions: &[Session]) -> impl Iterator<Item = (usize, &Session)> {
    sessions.iter().enumerate().filter(|(_, session)| session.path().is_file())
}

fn extension(format: Format) -> &'static str {
    match format {
        Format::Otlp => "otlp.json",
        Format::Har => "har",
        Format::Markdown => "md",
        Format::Jsonl => "calls.jsonl",
    }
}

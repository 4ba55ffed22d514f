//! The commands on whole recordings: which one is meant, and what is asked before the work begins.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::peers::peer_from;
use crate::replay::export::Format;
use crate::replay::rerun;
use crate::session::{Session, Severity};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::keymap::{FileCommand, Travel, ViewId};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::report::Report;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::worker::file_jobs::{FileJob, plain};
use crate::tui::worker::request::Request;
use crate::util::commands::quote;
use crate::util::text::parse_duration;

const PRUNE_AGE: &str = "30d";

impl App<'_> {
    pub fn run_file_command(&mut self, command: FileCommand) {
        if matches!(command, FileCommand::Prune | FileCommand::Replay) && self.refuses_in_past() {
            return;
        }
        if command == FileCommand::Prune {
            self.overlays.push(Overlay::prompt(PromptKind::PruneAge, PRUNE_AGE));
            return;
        }
        let Some(number) = self.current_session() else {
            self.show_toast("No session is open.", Severity::Plain);
            return;
        };
        let sessions = &self.shared.sessions.timeline.sessions;
        let session = &sessions[number];
        let path = sessions[number].path().to_owned();
        if !path.is_file() {
            self.show_toast("This takes a file that can be read again, and not a pipe.", Severity::Plain);
            return;
        }
        let peer = match self.selected().filter(|call_ref| call_ref.session as usize == number) {
            Some(call_ref) => Some(self.get(call_ref).1.target.peer.to_string()),
            None => session.state.peers.first().map(|peer| peer.record.name.clone()),
        };
        match command {
            FileCommand::Export(format) => {
                let stem = session.id().replace(|character: char| !character.is_alphanumeric(), "-");
                let name = format!("{stem:.80}.{}", extension(format));
                self.overlays.push(Overlay::prompt(PromptKind::ExportTo(path, format), &name));
            }
            FileCommand::Check if self.shared.is_live => self.start_file_job(FileJob::Check(vec![path])),
            FileCommand::Check => {
                self.start_file_job(FileJob::Check(
                    files(sessions).map(|(_, session)| session.path().into()).collect(),
                ));
            }
            FileCommand::Compare => self.pick_session_to_compare(number),
            FileCommand::Replay => self.overlays.push(Overlay::prompt(PromptKind::ReplayAgainst(path, peer), "")),
            FileCommand::Serve => {
                let file = quote(&std::path::absolute(&path).unwrap_or(path).to_string_lossy());
                let mut command_line = format!("indoubt serve {file}");
                if let Some(peer) = peer
                    && session.state.peers.len() > 1
                {
                    command_line += &format!(" --peer={}", quote(&peer));
                }
                let line = plain(command_line);
                let title = "Run this in the peer's place; --listen ADDR speaks HTTP".into();
                self.overlays.push(Overlay::Report(Report::new(title, vec![line])));
            }
            FileCommand::Prune => {}
        }
    }

    /// The session that was picked, or else the selected call's, or else the latest.
    fn current_session(&self) -> Option<usize> {
        let timeline = &self.shared.sessions.timeline;
        let on_wire = (self.view == ViewId::Wire)
            .then_some(self.views.wire.session)
            .filter(|index| *index < timeline.sessions.len());
        let selected = self.selected().or(self.call_list().selected()).map(|call_ref| call_ref.session as usize);
        on_wire.or(timeline.focus).or(selected).or(timeline.sessions.len().checked_sub(1))
    }

    fn start_file_job(&mut self, job: FileJob) {
        self.effects.push(Effect::FileJob(job));
    }

    fn pick_session_to_compare(&mut self, number: usize) {
        let sessions = &self.shared.sessions.timeline.sessions;
        let entry = |(other, session): (usize, &Session)| {
            let peers = Vec::from_iter(session.state.peers.iter().map(|peer| peer.record.name.as_str())).join(" ");
            (format!("{}  {peers}", session.id()), String::new(), Choice::Compare(number, other))
        };
        let mut others = Vec::from_iter(files(sessions).filter(|(other, _)| *other != number).map(entry));
        match others.len() {
            0 => self.show_toast("It takes two sessions. Press s to open another.", Severity::Plain),
            1 => self.choose(others.remove(0).2),
            _ => self.overlays.push(Overlay::Picker(Picker::new("Compare it with", others.into_iter().rev()))),
        }
    }

    pub fn compare(&mut self, one: usize, other: usize) {
        let mut pair = [one, other].map(|number| (self.shared.sessions.timeline.sessions[number].started(), number));
        pair.sort();
        let [before, after] = pair.map(|(_, number)| self.shared.sessions.timeline.sessions[number].path().to_owned());
        self.start_file_job(FileJob::Compare { before, after });
    }

    pub fn export(&mut self, from: &Path, format: Format, to: &str) -> Result<(), String> {
        let to = typed_path(to);
        if to.as_os_str().is_empty() || to.symlink_metadata().is_ok() {
            return Err("Type the name of a file that does not exist yet.".into());
        }
        self.start_file_job(FileJob::Export { from: from.to_owned(), to, format });
        Ok(())
    }

    pub fn replay_against(&mut self, file: &Path, recorded_peer: Option<String>, peer: &str) -> Result<(), String> {
        let against = peer_from(&self.shared.source, peer)?.0;
        self.show_toast(format!("Sending the reads to {}…", against.name), Severity::Plain);
        let options =
            rerun::Options { against, recorded_peer, sends_writes: false, is_approved: false, ignored: Vec::new() };
        self.request(Request::Rerun(file.to_owned(), Box::new(options)));
        Ok(())
    }

    /// Finds out what would go, so that the question can say so.
    pub fn plan_pruning(&mut self, age: &str) -> Result<(), String> {
        self.start_file_job(FileJob::Prune { age: parse_duration(age)?, is_dry: true });
        Ok(())
    }

    pub fn confirm_pruning(&mut self, age: Duration, text: String) {
        // This question may come up in the middle of other keys, and `y` copies.
        let effect = Effect::FileJob(FileJob::Prune { age, is_dry: false });
        let options = vec![DialogOption { keys: &["P"], label: "remove them", is_dangerous: true, effect }];
        self.toast = None;
        let title = format!("Prune sessions older than {}?", humantime::format_duration(age));
        self.overlays.push(Overlay::Dialog(Dialog { title, text, options }));
    }

    pub fn handle_pruned(&mut self, removed: &[PathBuf], text: String) {
        if self.is_past() && !removed.is_empty() {
            self.travel(Travel::End);
        }
        self.toast = None;
        for path in removed {
            self.shared.sessions.close(path);
        }
        self.overlays.push(Overlay::notice("Prune", text));
    }
}

/// A path as a shell would take it.
pub fn typed_path(text: &str) -> PathBuf {
    match (text.trim().strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(text.trim()),
    }
}

/// The sessions that can be read again, with their numbers.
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

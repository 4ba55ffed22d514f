//! Decides what happens to each entry of one file, and works out the new text. It writes nothing.

use std::path::{Path, PathBuf};

use super::hooks::HookChange;
use super::listeners::{self, Listeners, SUGGESTED_PORTS};
use super::remote_server::RemoteServer;
use super::rewrite::{Edit, Source};
use super::skip_reason::SkipReason;
use super::taps::TapOptions;
use super::{other_files, urls};
use crate::config::clients::tree::Kind;
use crate::config::clients::{Client, Document, Entry, RemoteTap, Tap, places};
use crate::config::{Error, Secrets, Target, hide};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Wrapped,
    /// The entry had a tap with other options.
    Rewrapped,
    Unwrapped,
    Unchanged,
    /// The reason follows the entry's name.
    Skipped(String),
}

impl From<SkipReason> for Outcome {
    fn from(reason: SkipReason) -> Outcome {
        Outcome::Skipped(reason.to_string())
    }
}

pub struct Change {
    pub entry: Entry,
    pub outcome: Outcome,
    /// The entry's command or URL before and after, without credentials.
    pub commands: Option<[Vec<String>; 2]>,
    /// What the user can run for a skipped server whose client has to bring its own credentials.
    pub listener: Option<Listener>,
    /// The command that logs the entry's tap in, if the entry has no credential of its own.
    pub login: Option<Vec<String>>,
}

/// A tap that the user keeps running, and the URL to put in place of the entry's own.
pub struct Listener {
    pub command: Vec<String>,
    pub url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction {
    Replace,
    Create,
    Remove,
}

pub struct Plan {
    pub path: PathBuf,
    pub changes: Vec<Change>,
    pub hook: Option<HookChange>,
    pub action: FileAction,
    /// Whether the client reads servers from this file, and not only a hook.
    pub(super) has_servers: bool,
    pub(super) old: String,
    pub(super) new: String,
}

/// Plans the taps of one command's files.
pub(super) struct Wrapper<'a> {
    taps: &'a TapOptions,
    /// With any names here, other entries are left alone.
    only: &'a [String],
    listeners: Listeners,
    next_port: u16,
}

impl<'a> Wrapper<'a> {
    pub fn new(taps: &'a TapOptions, only: &'a [String]) -> Wrapper<'a> {
        Wrapper { taps, only, listeners: Listeners::default(), next_port: SUGGESTED_PORTS.start }
    }

    pub fn plan(&mut self, path: &Path, old: String) -> Result<Plan, Error> {
        let document = Document::parse(path, &old)?;
        let source = Source { path, text: &old, document: &document };
        let mut draft = Draft::default();
        for (index, entry) in chosen(&document, self.only) {
            match self.tap_for(entry) {
                Ok(tap) => match &entry.tap {
                    Some(old) if old.words == tap => draft.leave(entry, Outcome::Unchanged),
                    Some(_) => draft.edit(entry, Outcome::Rewrapped, Edit { index, tap }),
                    None => draft.edit(entry, Outcome::Wrapped, Edit { index, tap }),
                },
                Err(reason) => {
                    let listener = self.listener_for(entry, &reason);
                    draft.changes.push(Change { listener, ..Change::new(entry, reason.into()) });
                }
            }
        }
        let mut plan = draft.finish(source, |edits| source.wrap(edits))?;
        for change in plan.changes.iter_mut().filter(|change| !matches!(change.outcome, Outcome::Skipped(_))) {
            change.login = self.taps.login(&change.entry);
        }
        Ok(plan)
    }

    /// The words of the tap that an entry is to have.
    fn tap_for(&self, entry: &Entry) -> Result<Vec<String>, SkipReason> {
        let is_named = !self.only.is_empty();
        if entry.tap.is_some() {
            return Ok(self.taps.words(entry, None));
        }
        if entry.is_disabled && !is_named {
            return Err(SkipReason::Disabled);
        }
        if entry.indirect_tap.is_some() {
            return Err(SkipReason::IndirectTap);
        }
        if let Some(problem) = entry.problem {
            return Err(problem.into());
        }
        if let Target::Url { url, .. } = &entry.target {
            if self.listeners.at(url).is_some() {
                return Err(SkipReason::ListeningTap);
            }
            if listeners::is_suggested(url) && !is_named {
                return Err(SkipReason::SuggestedUrl);
            }
            let server = RemoteServer::of(entry)?;
            other_files::check(entry)?;
            return match server.closed_host().filter(|_| !is_named) {
                Some(host) => Err(SkipReason::ClosedRegistration(host)),
                None => Ok(self.taps.words(entry, Some(&server.tap))),
            };
        }
        let args = entry.command_table().0.member("args").map(|args| &args.value);
        if args.is_some_and(|args| matches!(args.kind, Kind::Null)) {
            return Err(SkipReason::NullArgs);
        }
        if entry.is_shell_script() && args.and_then(|args| args.items()).is_some_and(|args| !args.is_empty()) {
            return Err(SkipReason::ScriptWithArgs);
        }
        Ok(self.taps.words(entry, None))
    }

    /// A listening tap passes on whatever credentials its client sends.
    fn listener_for(&mut self, entry: &Entry, reason: &SkipReason) -> Option<Listener> {
        use SkipReason::{ClosedRegistration, OwnCredentials};
        let (Target::Url { url, .. }, OwnCredentials(_) | ClosedRegistration(_)) = (&entry.target, reason) else {
            return None;
        };
        let address = format!("127.0.0.1:{}", self.next_port);
        self.next_port = self.next_port.saturating_add(1);
        Some(Listener { command: self.taps.listener(entry, &address, url), url: format!("http://{address}") })
    }
}

impl Plan {
    /// Takes the taps out of a file. `backups` has the file's earlier texts, the newest first.
    pub(super) fn unwrap(
        path: &Path,
        old: String,
        only: &[String],
        backups: impl Iterator<Item = String>,
    ) -> Result<Plan, Error> {
        let document = Document::parse(path, &old)?;
        let source = Source { path, text: &old, document: &document };
        let mut draft = Draft::default();
        for (index, entry) in chosen(&document, only) {
            match (&entry.tap, entry.indirect_tap) {
                (Some(_), _) => draft.edit(entry, Outcome::Unwrapped, Edit { index, tap: Vec::new() }),
                (None, Some(_)) => draft.leave(entry, SkipReason::IndirectTap.into()),
                (None, None) => draft.leave(entry, Outcome::Unchanged),
            }
        }
        let originals = source.originals(&draft.all_edits(), backups);
        // Claude Desktop starts only commands, so a URL goes back into its file only if one was there before.
        draft.edits.retain(|(change, edit)| {
            let Change { entry, outcome, .. } = &mut draft.changes[*change];
            let is_bridge = entry.tap.as_ref().is_some_and(|tap| tap.remote.is_some());
            let was_wrapped = originals.iter().any(|(index, _)| *index == edit.index);
            let needs_tap = is_bridge && entry.client == Client::ClaudeDesktop && !was_wrapped;
            if needs_tap {
                *outcome = SkipReason::NeedsBridge.into();
            }
            !needs_tap
        });
        draft.finish(source, |edits| source.unwrap(edits, &originals))
    }

    pub(super) fn unchanged(path: &Path, text: String) -> Plan {
        let path = path.to_owned();
        Plan {
            path,
            changes: Vec::new(),
            hook: None,
            action: FileAction::Replace,
            has_servers: false,
            old: text.clone(),
            new: text,
        }
    }

    pub(super) fn is_for(&self, path: &Path) -> bool {
        self.path == path || places::is_same(&self.path, path)
    }

    pub fn is_change(&self) -> bool {
        self.old != self.new
    }
}

impl Change {
    fn new(entry: &Entry, outcome: Outcome) -> Change {
        Change { entry: entry.clone(), outcome, commands: None, listener: None, login: None }
    }
}

fn chosen<'a>(document: &'a Document, only: &[String]) -> Vec<(usize, &'a Entry)> {
    document.entries.iter().enumerate().filter(|(_, entry)| only.is_empty() || only.contains(&entry.name)).collect()
}

/// The changes of a file before their edits have been tried.
#[derive(Default)]
struct Draft {
    changes: Vec<Change>,
    /// Each edit with the index of its change.
    edits: Vec<(usize, Edit)>,
}

impl Draft {
    fn leave(&mut self, entry: &Entry, outcome: Outcome) {
        self.changes.push(Change::new(entry, outcome));
    }

    fn edit(&mut self, entry: &Entry, outcome: Outcome, edit: Edit) {
        self.edits.push((self.changes.len(), edit));
        self.changes.push(Change::new(entry, outcome));
    }

    fn all_edits(&self) -> Vec<Edit> {
        self.edits.iter().map(|(_, edit)| edit.clone()).collect()
    }

    fn finish(
        mut self,
        source: Source<'_>,
        rewrite: impl Fn(&[Edit]) -> Result<String, SkipReason>,
    ) -> Result<Plan, Error> {
        let new = rewrite(&self.all_edits()).or_else(|_| {
            // One odd entry must not hold up the others.
            self.edits.retain(|(change, edit)| {
                let tried = rewrite(std::slice::from_ref(edit));
                tried.map_err(|reason| self.changes[*change].outcome = reason.into()).is_ok()
            });
            rewrite(&self.all_edits())
        });
        let new = new.map_err(|_| Error::in_file(source.path, "it cannot be edited safely, and was not changed"))?;
        for (change, edit) in &self.edits {
            let change = &mut self.changes[*change];
            let commands = [change.entry.raw_command.clone(), edit.result(&change.entry)];
            change.commands = Some(commands.map(|command| shown(&change.entry, &command)));
        }
        Ok(Plan { changes: self.changes, has_servers: true, new, ..Plan::unchanged(source.path, source.text.into()) })
    }
}

/// A command of an entry without credentials, or the entry's URL if there is no command.
fn shown(entry: &Entry, command: &[String]) -> Vec<String> {
    if let (Target::Url { url, .. }, []) = (&entry.target, command) {
        return vec![urls::shown(url)];
    }
    let mut hidden = hide::command(&mut Secrets::default(), command);
    if Tap::parse(command).is_some_and(|tap| tap.remote.is_some()) {
        for (option, (value, hidden)) in command.iter().zip(command.iter().zip(&mut hidden).skip(1)) {
            if RemoteTap::VARIABLE_OPTIONS.contains(&option.as_str()) {
                hidden.clone_from(value);
            } else if option == "--to" {
                *hidden = urls::shown(value);
            }
        }
    }
    hidden
}

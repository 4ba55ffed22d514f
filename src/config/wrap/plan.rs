//! Decides what happens to each entry of one file, and works out the new text. It writes nothing.

use std::path::{Path, PathBuf};

use super::hooks::HookChange;
use super::splice::Text;
use super::taps::{TapOptions, added_args};
use crate::config::clients::tree::Kind;
use crate::config::clients::{Document, Entry, places};
use crate::config::{Error, Secrets, Target, hide};

/// The first port that is suggested for a remote server's tap.
const FIRST_PORT: usize = 7701;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Wrapped,
    /// The entry had a tap with other options.
    Rewrapped,
    Unwrapped,
    Unchanged,
    /// The reason follows the entry's name.
    Skipped(String),
    /// The entry needs a tap that the user keeps running, and that tap's URL in place of its own.
    Remote {
        command: Vec<String>,
        url: String,
    },
}

pub struct Change {
    pub entry: Entry,
    pub outcome: Outcome,
    /// The entry's command before and after, without credentials.
    pub commands: Option<[Vec<String>; 2]>,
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

impl Plan {
    /// Without `taps`, this unwraps. `remotes` counts the ports that have been suggested so far.
    pub(super) fn new(
        path: &Path,
        old: String,
        taps: Option<&TapOptions>,
        only: &[String],
        remotes: &mut usize,
    ) -> Result<Plan, Error> {
        let document = Document::parse(path, &old)?;
        let chosen =
            document.entries.iter().enumerate().filter(|(_, entry)| only.is_empty() || only.contains(&entry.name));
        let mut changes = Vec::new();
        let mut edits = Vec::new();
        for (entry_index, entry) in chosen {
            let tap = taps.map(|taps| taps.words(entry)).unwrap_or_default();
            let outcome = match taps {
                Some(taps) => decide_outcome(entry, &tap, taps, !only.is_empty(), remotes),
                None if entry.tap.is_some() => Outcome::Unwrapped,
                None => Outcome::Unchanged,
            };
            if matches!(outcome, Outcome::Wrapped | Outcome::Rewrapped | Outcome::Unwrapped) {
                edits.push(Edit { entry_index, change: changes.len(), tap });
            }
            changes.push(Change { entry: entry.clone(), outcome, commands: None });
        }

        let rewrite = |edits: &[Edit]| rewrite(path, &old, &document, edits);
        let new = rewrite(&edits).or_else(|| {
            // One odd entry must not hold up the others.
            for failed in edits.extract_if(.., |edit| rewrite(std::slice::from_ref(edit)).is_none()) {
                let reason = "is written in a way that cannot be changed and put back exactly; edit it by hand";
                changes[failed.change].outcome = Outcome::Skipped(reason.into());
            }
            rewrite(&edits)
        });
        let new = new.ok_or_else(|| Error::in_file(path, "it cannot be edited safely, and was not changed"))?;
        for edit in &edits {
            let change = &mut changes[edit.change];
            let commands = [change.entry.raw_command.clone(), edit.result(&change.entry)];
            change.commands = Some(commands.map(|command| hide::command(&mut Secrets::default(), &command)));
        }
        Ok(Plan {
            path: path.to_owned(),
            changes,
            hook: None,
            action: FileAction::Replace,
            has_servers: true,
            old,
            new,
        })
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

fn decide_outcome(entry: &Entry, words: &[String], taps: &TapOptions, is_named: bool, remotes: &mut usize) -> Outcome {
    let skip = |reason: &str| Outcome::Skipped(reason.into());
    let has_null_args =
        entry.command_table().0.member("args").is_some_and(|args| matches!(args.value.kind, Kind::Null));
    if let Some(tap) = &entry.tap {
        return if tap.words == words { Outcome::Unchanged } else { Outcome::Rewrapped };
    }
    if entry.is_disabled && !is_named {
        return skip("is disabled; name it with --only to wrap it anyway");
    }
    if let Some(problem) = &entry.problem {
        return skip(&problem.to_string());
    }
    if let Target::Url { url, .. } = &entry.target {
        let address = format!("127.0.0.1:{}", FIRST_PORT + *remotes);
        *remotes += 1;
        return Outcome::Remote { command: taps.listener(entry, &address, url), url: format!("http://{address}") };
    }
    if entry.is_command_line() {
        return skip("has a whole command line in `command`; move its arguments to `args`");
    }
    if has_null_args {
        return skip("has `args` set to null; remove that, or make it a list");
    }
    Outcome::Wrapped
}

struct Edit {
    /// The entry's index in the document. `change` is its index in the plan.
    entry_index: usize,
    change: usize,
    /// The tap that it is to have, or no words for none.
    tap: Vec<String>,
}

impl Edit {
    fn result(&self, entry: &Entry) -> Vec<String> {
        [&self.tap, &entry.raw_command[entry.tap.as_ref().map_or(0, |tap| tap.words.len())..]].concat()
    }
}

/// The edited text, but only if it reads back as was meant and `unwrap` would undo it exactly.
fn rewrite(path: &Path, old: &str, document: &Document, edits: &[Edit]) -> Option<String> {
    if edits.is_empty() {
        return Some(old.to_owned());
    }
    let parse =
        |text: &str| Document::parse(path, text).ok().filter(|parsed| parsed.entries.len() == document.entries.len());
    let wraps = || edits.iter().filter(|edit| !edit.tap.is_empty());
    let bare = strip(old, document, edits.iter())?;
    let text = Text { text: &bare, format: document.format };
    let stripped = parse(&bare)?;
    let splices = wraps().map(|edit| text.wrap(&stripped.entries[edit.entry_index], &edit.tap));
    let new = text.apply(splices.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect());

    let edited = parse(&new)?;
    let is_as_planned =
        |edit: &Edit| edited.entries[edit.entry_index].raw_command == edit.result(&document.entries[edit.entry_index]);
    (edits.iter().all(is_as_planned) && strip(&new, &edited, wraps())? == bare).then_some(new)
}

/// The text without the taps of these entries.
fn strip<'a>(text: &str, document: &Document, edits: impl Iterator<Item = &'a Edit>) -> Option<String> {
    let text = Text { text, format: document.format };
    let mut splices = Vec::new();
    for entry in edits.map(|edit| &document.entries[edit.entry_index]) {
        if let Some(tap) = &entry.tap {
            splices.extend(text.unwrap(entry, tap.words.len(), added_args(tap))?);
        }
    }
    Some(text.apply(splices))
}

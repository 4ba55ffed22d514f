//! Applies the edits of one file's entries, and checks the result by reading it back.

use std::path::Path;

use super::originals::Original;
use super::remote_server::RemoteServer;
use super::skip_reason::SkipReason;
use super::splice::{Splice, Text};
use super::taps::added_args;
use super::{remote_unwrap, remote_wrap};
use crate::config::Target;
use crate::config::clients::{Document, Entry};

#[derive(Clone)]
pub struct Edit {
    /// The entry's index in the document.
    pub index: usize,
    /// The words of the tap that the entry is to have, or none for no tap.
    pub tap: Vec<String>,
}

impl Edit {
    /// The entry's command after the edit. A remote entry has none.
    pub fn result(&self, entry: &Entry) -> Vec<String> {
        [&self.tap, &entry.raw_command[entry.tap.as_ref().map_or(0, |tap| tap.words.len())..]].concat()
    }
}

/// A file's text with its entries.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub document: &'a Document,
}

impl<'a> Source<'a> {
    /// The text with these taps, but only if it reads back as was meant and `unwrap` would undo it exactly.
    pub fn wrap(self, edits: &[Edit]) -> Result<String, SkipReason> {
        if edits.is_empty() {
            return Ok(self.text.to_owned());
        }
        // A tap in front of a command is replaced by taking it away first.
        let has_old_tap = |edit: &&Edit| self.entry(edit).tap.as_ref().is_some_and(|tap| tap.remote.is_none());
        let bare = self.unwrap(&edits.iter().filter(has_old_tap).cloned().collect::<Vec<Edit>>(), &[])?;
        let stripped = self.parse(&bare)?;
        let stripped = Source { text: &bare, document: &stripped, ..self };
        let splices = edits.iter().map(|edit| stripped.wrap_entry(edit)).collect::<Result<Vec<_>, _>>()?;
        let new = stripped.editor().apply(splices.into_iter().flatten().collect());

        let edited = self.parse(&new)?;
        let edited = Source { text: &new, document: &edited, ..self };
        let is_as_planned = |edit: &Edit| {
            let (before, after) = (self.entry(edit), edited.entry(edit));
            after.raw_command == edit.result(before) && after.target == before.target
        };
        if !edits.iter().all(is_as_planned) {
            return Err(SkipReason::NotReversible);
        }
        let (fresh, replaced): (Vec<Edit>, Vec<Edit>) =
            edits.iter().cloned().partition(|edit| stripped.entry(edit).tap.is_none());
        let splices = replaced.iter().map(|edit| stripped.wrap_entry(edit)).collect::<Result<Vec<_>, _>>()?;
        let expected = stripped.editor().apply(splices.into_iter().flatten().collect());
        let originals = edited.originals(&fresh, std::iter::once(bare.clone()));
        if edited.unwrap(&fresh, &originals)? == expected { Ok(new) } else { Err(SkipReason::NotReversible) }
    }

    /// How the entries of these edits were written before they were wrapped, by their indexes.
    pub fn originals(self, edits: &[Edit], backups: impl Iterator<Item = String>) -> Vec<(usize, Original)> {
        let entries: Vec<&Entry> = edits.iter().map(|edit| self.entry(edit)).collect();
        let found = edits.iter().zip(Original::find_all(self.path, &entries, backups));
        found.filter_map(|(edit, original)| Some((edit.index, original?))).collect()
    }

    /// The text without the taps of these entries.
    pub fn unwrap(self, edits: &[Edit], originals: &[(usize, Original)]) -> Result<String, SkipReason> {
        if edits.is_empty() {
            return Ok(self.text.to_owned());
        }
        let mut splices = Vec::new();
        for edit in edits {
            let original = originals.iter().find(|(index, _)| *index == edit.index);
            splices.extend(self.unwrap_entry(edit, original.map(|(_, original)| original))?);
        }
        let new = self.editor().apply(splices);
        let edited = self.parse(&new)?;
        let is_as_planned = |edit: &Edit| {
            let (before, after) = (self.entry(edit), &edited.entries[edit.index]);
            after.raw_command == Edit { tap: Vec::new(), ..*edit }.result(before) && after.problem.is_none()
        };
        if edits.iter().all(is_as_planned) { Ok(new) } else { Err(SkipReason::NotReversible) }
    }

    fn wrap_entry(self, edit: &Edit) -> Result<Vec<Splice>, SkipReason> {
        let (text, entry) = (self.editor(), self.entry(edit));
        let splices = match (&entry.target, &entry.tap) {
            (Target::Url { .. }, None) => remote_wrap::wrap(text, entry, &RemoteServer::of(entry)?, &edit.tap),
            (Target::Url { .. }, Some(_)) => remote_wrap::rewrap(text, entry, &edit.tap),
            (Target::Command { .. }, _) => text.wrap(entry, &edit.tap),
        };
        splices.ok_or(SkipReason::NotReversible)
    }

    fn unwrap_entry(self, edit: &Edit, original: Option<&Original>) -> Result<Vec<Splice>, SkipReason> {
        let (text, entry) = (self.editor(), self.entry(edit));
        let tap = entry.tap.as_ref().ok_or(SkipReason::NotReversible)?;
        let splices = match &tap.remote {
            Some(remote) => remote_unwrap::unwrap(text, entry, remote),
            None => text.unwrap(entry, tap.words.len(), added_args(tap)).ok_or(SkipReason::NotReversible),
        };
        let Some((original, exact)) = original.and_then(|original| Some((original, original.splice(text, entry)?)))
        else {
            return splices;
        };
        let restored = text.apply(vec![exact.clone()]);
        // Most entries need no backup, and parsing a large file for each of them would be slow.
        if splices.as_ref().is_ok_and(|splices| text.apply(splices.clone()) == restored) {
            return splices;
        }
        match self.parse(&restored) {
            Ok(document) if original.is_faithful(entry, &document.entries[edit.index]) => Ok(vec![exact]),
            _ => splices,
        }
    }

    fn entry(self, edit: &Edit) -> &'a Entry {
        &self.document.entries[edit.index]
    }

    fn editor(self) -> Text<'a> {
        Text { text: self.text, format: self.document.format }
    }

    /// Reads an edited text, which has to have the same entries.
    fn parse(self, text: &str) -> Result<Document, SkipReason> {
        let parsed = Document::parse(self.path, text).ok();
        parsed.filter(|parsed| parsed.entries.len() == self.document.entries.len()).ok_or(SkipReason::NotReversible)
    }
}

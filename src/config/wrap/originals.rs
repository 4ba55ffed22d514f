//! Restores an entry's exact text from a backup, where its tap alone does not say how the entry was written.
//!
//! A backup is used only if wrapping its entry gives the very text that the file has now. So it never undoes an edit.

use std::ops::Range;
use std::path::Path;

use super::remote_server::RemoteServer;
use super::remote_wrap::{self, is_transport_key};
use super::splice::{Splice, Text};
use crate::config::Target;
use crate::config::clients::{Document, Entry, RemoteSyntax};

/// A piece of an entry before and after it was wrapped.
pub struct Original {
    entry: Entry,
    before: String,
    after: String,
}

impl Original {
    /// For each of the `wrapped` entries, how it was last written without a tap. `backups` has the newest first.
    pub fn find_all(path: &Path, wrapped: &[&Entry], backups: impl Iterator<Item = String>) -> Vec<Option<Original>> {
        let mut originals: Vec<Option<Original>> = wrapped.iter().map(|_| None).collect();
        let mut missing: Vec<usize> = (0..wrapped.len()).collect();
        for backup in backups {
            if missing.is_empty() {
                break;
            }
            let Ok(document) = Document::parse(path, &backup) else { continue };
            let text = Text { text: &backup, format: document.format };
            missing.retain(|index| {
                let wrapped = wrapped[*index];
                let is_earlier = |entry: &&Entry| {
                    entry.tap.is_none() && (&entry.name, &entry.project) == (&wrapped.name, &wrapped.project)
                };
                let earlier = document.entries.iter().find(is_earlier);
                originals[*index] = earlier.and_then(|earlier| Original::of(text, &document, earlier, wrapped));
                earlier.is_none()
            });
        }
        originals
    }

    fn of(text: Text<'_>, document: &Document, earlier: &Entry, wrapped: &Entry) -> Option<Original> {
        let tap = wrapped.tap.as_ref()?;
        let splices = match (&tap.remote, &earlier.target) {
            (Some(remote), Target::Url { .. }) => {
                let server = RemoteServer::of(earlier).ok().filter(|server| server.tap == *remote)?;
                remote_wrap::wrap(text, earlier, &server, &tap.words)?
            }
            (None, Target::Command { .. }) if earlier.is_command_line() => text.wrap(earlier, &tap.words)?,
            _ => return None,
        };
        let range = Splice::extent(&splices)?;
        // In TOML, another entry can lie between two tables of this one.
        let mut others = document.entries.iter().filter(|other| !std::ptr::eq(*other, earlier));
        if others.any(|other| other.node.members().iter().any(|member| range.contains(&member.start))) {
            return None;
        }
        let edited = text.apply(splices);
        let after = edited.get(range.start..edited.len().checked_sub(text.text.len() - range.end)?)?;
        Some(Original { entry: earlier.clone(), before: text.text[range].to_owned(), after: after.to_owned() })
    }

    /// The change that puts the original back, if the wrapped text is still there.
    pub fn splice(&self, text: Text<'_>, wrapped: &Entry) -> Option<Splice> {
        let (table, key) = wrapped.command_table();
        let program = table.get(key)?.span.start;
        let mut ranges = text.text.match_indices(&self.after).map(|(at, found)| at..at + found.len());
        let range = ranges.find(|range: &Range<usize>| range.contains(&program))?;
        Some(Splice::new(range, self.before.clone()))
    }

    /// Whether `restored` reaches the same server as `wrapped`, and has kept its other settings.
    pub fn is_faithful(&self, wrapped: &Entry, restored: &Entry) -> bool {
        let syntax = RemoteSyntax::of(self.entry.client);
        let is_remote = matches!(wrapped.target, Target::Url { .. });
        let is_restored = |key: &str| is_remote && is_transport_key(key, &syntax);
        let is_kept = |key: &str| !is_restored(key) && !["command", "args"].contains(&key);
        let is_refused = |key: &str| is_remote && syntax.refused_beside_url.contains(&key);
        restored.tap.is_none()
            && restored.target == wrapped.target
            && restored.node.has_same_members(&self.entry.node, |key| is_restored(key) || is_refused(key))
            && restored.node.has_same_members(&wrapped.node, is_kept)
    }
}

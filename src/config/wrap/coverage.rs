//! Which of a client's servers and tools are guarded, and by what.

use super::hook_status::{HookProblem, check_hook, is_program_gone};
use super::listeners::Listeners;
use super::plan::Plan;
use crate::config::clients::{self, Client, Document, Entry, EntryProblem, HOOK_SUPPORT, HookSupport, Scope, TapKind};
use crate::config::{Error, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    Tap,
    Hook,
    /// The reason follows the server's name.
    Unguarded(&'static str),
}

pub struct Coverage {
    pub client: Client,
    pub hook: Result<(), HookProblem>,
    /// The client's servers that are not disabled.
    pub servers: Vec<(Entry, Protection)>,
}

impl Coverage {
    /// The coverage of each client in `plans`, and of the `named` one, once the plans are saved. A file that cannot be
    /// read goes to `warn`.
    pub fn after(plans: &[Plan], named: Option<Client>, warn: impl FnMut(Error)) -> Vec<Coverage> {
        let with_servers = plans.iter().filter(|plan| plan.has_servers);
        let documents: Vec<Document> =
            with_servers.filter_map(|plan| Document::parse(&plan.path, &plan.new).ok()).collect();
        let mut entries: Vec<Entry> = documents.iter().flat_map(|document| document.entries.clone()).collect();
        entries.extend(named.map(|client| clients::read_only_entries(client, warn)).unwrap_or_default());
        for entry in &mut entries {
            // A file's keys may not show whose it is, but its place does.
            entry.client = named.unwrap_or(entry.client);
            // A user's server that this project switches off still runs in others.
            entry.is_disabled |= matches!(entry.scope, Scope::Project | Scope::Plugin)
                && documents.iter().any(|document| document.disables_here(entry));
        }
        Coverage::of(&entries, named.as_slice(), plans)
    }

    /// The coverage of each client that the user has, in the current directory. A file that cannot be read goes to `warn`.
    pub fn discover(warn: impl FnMut(Error)) -> Vec<Coverage> {
        let used = clients::discover(warn).into_iter().filter(|found| !found.is_overridden);
        let agents = HOOK_SUPPORT.iter().filter(|support| support.is_in_use()).map(|support| support.client);
        Coverage::of(&used.map(|found| found.entry).collect::<Vec<Entry>>(), &agents.collect::<Vec<Client>>(), &[])
    }

    fn of(all: &[Entry], clients: &[Client], plans: &[Plan]) -> Vec<Coverage> {
        let entries: Vec<&Entry> = all.iter().filter(|entry| !entry.is_disabled && !is_partial(entry, all)).collect();
        let listeners = Listeners::default();
        let is_present =
            |client: &Client| clients.contains(client) || entries.iter().any(|entry| entry.client == *client);
        let coverage = |client| {
            let hook = check_hook(client, plans);
            let own = entries.iter().copied().filter(|entry| entry.client == client);
            let servers = own.map(|entry| (entry.clone(), protection(entry, hook.is_ok(), &listeners))).collect();
            Coverage { client, hook, servers }
        };
        Client::ALL.into_iter().chain([Client::Unknown]).filter(is_present).map(coverage).collect()
    }

    pub fn protection_of(&self, entry: &Entry) -> Option<Protection> {
        let is_same =
            |other: &Entry| (&other.name, &other.file, &other.project) == (&entry.name, &entry.file, &entry.project);
        self.servers.iter().find(|(server, _)| is_same(server)).map(|(_, protection)| *protection)
    }

    pub fn has_unguarded_server(&self) -> bool {
        self.servers.iter().any(|(_, protection)| matches!(protection, Protection::Unguarded(_)))
    }

    /// Says what is guarded, unless nothing is.
    pub fn guarded(&self) -> Option<String> {
        let names = |wanted: Protection| {
            let servers = self.servers.iter().filter(move |(_, protection)| *protection == wanted);
            servers.map(|(entry, _)| format!("`{}`", entry.name))
        };
        let own_tools = self.hook.is_ok().then(|| self.own_tools());
        let by_tap: Vec<String> = names(Protection::Tap).collect();
        let by_hook: Vec<String> = names(Protection::Hook).chain(own_tools).collect();
        let parts = [("a tap guards", by_tap), ("the hook guards", by_hook)];
        let parts = parts.iter().filter(|(_, names)| !names.is_empty());
        let parts: Vec<String> = parts.map(|(guard, names)| format!("{guard} {}", names.join(", "))).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// Names each thing that is unguarded, with the reason.
    pub fn unguarded(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (entry, protection) in &self.servers {
            if let Protection::Unguarded(reason) = protection {
                lines.push(format!("the server `{}` is unguarded: it {reason}", entry.name));
            }
        }
        if let Err(problem) = &self.hook {
            lines.push(format!("{} are unguarded: {problem}", self.own_tools()));
        }
        lines
    }

    /// What only a hook can guard.
    fn own_tools(&self) -> String {
        match HookSupport::of(self.client) {
            Some(support) => {
                format!("its shell (`{}`), its other built-in tools and its plugins' servers", support.shell_tool)
            }
            None => "any shell, built-in tools and plugins' servers of this client".into(),
        }
    }
}

fn protection(entry: &Entry, has_hook: bool, listeners: &Listeners) -> Protection {
    if entry.tap.as_ref().and_then(|tap| tap.words.first()).is_some_and(|program| is_program_gone(program)) {
        return Protection::Unguarded("has a tap whose program is gone, so it cannot start; wrap it again");
    }
    let listener = || if let Target::Url { url, .. } = &entry.target { listeners.at(url) } else { None };
    match entry.tap_kind().or_else(listener) {
        Some(TapKind::Guard) => Protection::Tap,
        _ if has_hook => Protection::Hook,
        Some(TapKind::Plain) if entry.tap.is_some() => {
            Protection::Unguarded("has a tap that only records; wrap it with --guard")
        }
        Some(TapKind::Plain) => Protection::Unguarded("has a tap that may only record; give that tap --guard by hand"),
        None if matches!(entry.scope, Scope::Plugin | Scope::System) => {
            Protection::Unguarded("is in a file that `wrap` does not edit, so it needs a hook")
        }
        None => Protection::Unguarded("has no tap"),
    }
}

/// Whether an entry only changes the settings of a server that another file defines.
fn is_partial(entry: &Entry, all: &[Entry]) -> bool {
    let has_address = |entry: &Entry| entry.problem != Some(EntryProblem::NoAddress);
    !has_address(entry)
        && all.iter().any(|other| (other.client, &other.name) == (entry.client, &entry.name) && has_address(other))
}

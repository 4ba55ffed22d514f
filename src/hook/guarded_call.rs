//! A call that a hook records and judges, with its rules and what it is compared by.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Error, Hook};
use crate::config::{self, RuleOverrides, Target, clients};
use crate::engine::retry::{Policy, Shape, ToolClass};
use crate::engine::{ApprovalPolicy, CallKind, Claims, CommandClass, Digest, Rules};
use crate::import::agents::hook::Rewriting;
use crate::import::agents::normalize_name;
use crate::import::observed::{Arguments, ObservedCall};
use crate::import::tool_use::{self, ToolUse};
use crate::journal::{self, BUILT_IN};
use crate::protocol::mcp::{self, key};
use crate::runtime::{Recorder, RequestIdentity};
use crate::util::json::{digest_of, parse_bounded};

/// A file that a command sends is compared by its size and this much of its start.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Each of a line's first writes, or else of its unclassified commands, is also compared by itself.
const MAX_SINGLE_WRITES: usize = 16;

pub struct GuardedCall {
    pub observed: ObservedCall,
    pub tool_use: ToolUse,
    pub arguments: Value,
    pub rules: Arc<Rules>,
    key_arg: Option<String>,
    /// The peer as the config describes it.
    pub configured: config::Peer,
}

/// Whether a call must not run unless it has been recorded. This needs no config, which may be what is broken.
pub fn may_be_remote_write(call: &ObservedCall, tool_use: &ToolUse) -> bool {
    if call.is_built_in {
        return tool_use.command.as_ref().is_some_and(|command| command.parsed.is_remote);
    }
    Policy::new(CallKind::Tool, &call.name, &Rules::default(), Claims::default()).class != ToolClass::PresumedRead
}

/// The peer whose rules apply to a server, or to an agent's shell.
pub fn configured_peer(config: &config::Config, name: &str) -> config::Peer {
    // An agent may have replaced the punctuation in a server's name.
    let is_same_name = |peer: &&config::Peer| normalize_name(&peer.name) == normalize_name(name);
    let name = config.find(name).or(config.peers.iter().find(is_same_name)).map_or(name, |peer| &peer.name);
    config.tapped(Some(name), Target::command(Vec::new(), None))
}

impl GuardedCall {
    /// Returns `None` for local work, and for a call that a guard decides on.
    pub fn of(hook: &Hook, observed: &ObservedCall) -> Result<Option<GuardedCall>, Error> {
        let tool_use = ToolUse::of(observed);
        let is_local = tool_use.class == Some(CommandClass::Local) && hook.approve != Some(ApprovalPolicy::Always);
        let is_left_alone = if observed.is_built_in {
            tool_use.command.is_none() || is_local
        } else {
            clients::is_guarded_server(hook.agent.name(), &observed.peer, Path::new(&observed.directory))
        };
        if is_left_alone {
            return Ok(None);
        }
        let configured = configured_peer(&hook.loader.load()?, &observed.peer);
        let of_tool =
            configured.tap_rules(&observed.name, &RuleOverrides { approve: hook.approve, ..RuleOverrides::default() });
        // A hook hears of a timeout from the agent, so it need not guess at one.
        let rules = Rules { client_cancels: true, class: tool_use.class, budget: None, timeout: None, ..of_tool.rules };
        let rules =
            if observed.is_built_in { Rules { contract: None, verify: None, identity: None, ..rules } } else { rules };
        Ok(Some(GuardedCall {
            arguments: parse_bounded(observed.arguments.json().unwrap_or("{}")).unwrap_or_default(),
            observed: observed.clone(),
            tool_use,
            rules: Arc::new(rules),
            key_arg: of_tool.key_arg,
            configured,
        }))
    }

    /// Every agent's shell is the same peer, so that a doubt under one agent blocks the retry under another.
    pub fn peer(&self) -> journal::Peer {
        let (protocol, name) = if self.observed.is_built_in { (BUILT_IN, "") } else { ("mcp", &*self.observed.peer) };
        let identity = digest_of(&("hook", protocol, normalize_name(name)));
        journal::Peer { identity, ..crate::import::named_peer(&self.observed.peer, protocol) }
    }

    pub fn needs_approval(&self) -> bool {
        let is_held = self.tool_use.command.as_ref().is_none_or(|command| command.parsed.is_remote);
        self.rules.approve == ApprovalPolicy::Always || (is_held && self.rules.needs_approval(Claims::default()))
    }

    /// The fingerprint that the call is recorded with, and then the others that an equal call can have. A command
    /// that may run any number of times has none.
    pub fn fingerprints(&self, recorder: &Recorder) -> Result<Vec<Digest>, journal::Error> {
        let key_at = key::find_path(None, self.key_arg.as_deref(), &self.arguments);
        let (peer, name) = (self.peer().identity, &*self.observed.name);
        let request =
            RequestIdentity { peer, method: mcp::CALL_TOOL, name, arguments: &self.arguments, key_at: &key_at };
        let Some(command) = &self.tool_use.command else {
            return recorder.sink.fingerprints(&request, self.key_arg.as_deref());
        };
        let Some(mut identity) = command.identity() else { return Ok(Vec::new()) };
        for (write, identity) in command.parsed.writes.iter().zip(&mut identity) {
            let digests = write.files.iter().zip(&write.written).map(|(file, written)| match written {
                Some(text) => Some(digest_of(&(text.len() as u64, text))),
                None => digest_of_file(Path::new(file)),
            });
            identity["contents"] = json!(Vec::from_iter(digests));
        }
        let singles = identity.chunks(1).take(MAX_SINGLE_WRITES).filter(|_| identity.len() > 1);
        let mut fingerprints = Vec::new();
        for commands in [&identity[..]].into_iter().chain(singles) {
            fingerprints
                .extend(recorder.sink.fingerprints_of_command(tool_use::fingerprint(peer, commands), &request)?);
        }
        Ok(fingerprints)
    }

    pub fn shape(&self) -> Option<Shape> {
        match &self.tool_use.command {
            None => Some(Shape::of(CallKind::Tool, &self.arguments, &|_| false)),
            Some(command) if command.parsed.class == CommandClass::RemoteWrite => {
                Some(Shape::of_commands(&command.identity()?, &|_| false))
            }
            Some(_) => None,
        }
    }

    /// What the events before and after the call have in common: the agent's id for it, or else its exact arguments.
    pub fn source(&self, recorder: &Recorder) -> Result<String, journal::Error> {
        if !self.observed.source_id.is_empty() {
            return Ok(self.observed.source_id.clone());
        }
        let (peer, name) = (self.peer().identity, &*self.observed.name);
        let request =
            RequestIdentity { peer, method: mcp::CALL_TOOL, name, arguments: &self.arguments, key_at: &Vec::new() };
        Ok(recorder.sink.fingerprints(&request, None)?.first().copied().unwrap_or_default().into())
    }

    pub fn with_arguments(&self, arguments: &Value) -> ObservedCall {
        ObservedCall { arguments: Arguments::Exact(arguments.to_string()), ..self.observed.clone() }
    }

    /// Whether the agent would run the call with exactly these arguments, if the hook gave them.
    pub fn takes_edit(&self, edited: &Value, rewriting: Rewriting) -> bool {
        let mut names = self.arguments.as_object().into_iter().flat_map(|arguments| arguments.keys());
        match rewriting {
            Rewriting::Never => false,
            Rewriting::Merges => names.all(|name| edited.get(name).is_some()),
            Rewriting::Replaces => true,
        }
    }
}

/// Only a regular file is read, since opening a pipe would block or take the command's input.
fn digest_of_file(path: &Path) -> Option<Digest> {
    let len = path.metadata().ok().filter(|file| file.is_file())?.len();
    let mut start = Vec::new();
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut start).ok()?;
    Some(digest_of(&(len, String::from_utf8_lossy(&start))))
}

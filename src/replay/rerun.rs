//! Sends a recording's calls to a live peer, one at a time, and compares the answers.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::comparison::{Change, Entry, Tally};
use super::json_diff::{Differences, Ignore};
use super::{normalize, recorded_peer};
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, Call, CallId, CallKind, Contract, ContractSource, HintPolicy, State};
use crate::protocol::a2a::message;
use crate::protocol::mcp::{self, Catalog, Tool, key};
use crate::runtime::{self, ArgumentInput, CacheUse, CallSpec, Error, NewCall, Runtime, begin_call};
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::json::Object;
use crate::util::progress;

pub struct Options {
    pub against: Peer,
    /// The peer whose calls are sent, if the recording has several and none has the live peer's name.
    pub recorded_peer: Option<String>,
    pub sends_writes: bool,
    /// Whether approval is granted to the calls that the user's rules would hold.
    pub is_approved: bool,
    pub ignored: Vec<Ignore>,
}

/// Gives `report` an entry for each recorded call, as soon as that has been sent or skipped.
pub async fn rerun(
    runtime: &Runtime,
    session: &Session,
    mut options: Options,
    mut report: impl FnMut(Entry),
) -> Result<Tally, Error> {
    let name = recorded_peer::choose(session, options.recorded_peer.as_deref(), Some(&options.against.name));
    let name = name.map_err(|error| Error::Refused(error.to_string()))?;
    let calls = || session.calls().iter().filter(|call| call.is_own_work() && *call.target.peer == name);
    if calls().any(Call::is_send) {
        options.against = options.against.into_agent();
    } else if options.against.is_agent() && calls().next().is_some() {
        let file = session.path().display();
        let live = &options.against.name;
        return Err(Error::Refused(format!("{file}: `{name}` is an MCP server, and `{live}` an agent; name a server")));
    }
    let catalog = if calls().any(|call| call.kind() == CallKind::Tool) {
        runtime.tools(options.against.clone(), &RuleOverrides::default(), CacheUse::Refresh).await?
    } else {
        Rc::default()
    };
    let is_own = runtime.store.own_session_path(session.path()).is_some();
    let mut rerun = Rerun { runtime, session, options, catalog, is_own, doubt: None, ids: HashMap::new() };
    let mut tally = Tally::default();
    for call in progress::track("Replaying calls", Vec::from_iter(calls())) {
        let entry = rerun.rerun_call(call).await?;
        tally.add(entry.change);
        report(entry);
    }
    Ok(tally)
}

/// Why a recorded request cannot be made again.
#[derive(Debug, thiserror::Error)]
enum Unsendable {
    #[error("The trace does not hold its arguments.")]
    UnknownArguments,
    #[error("Its arguments were recorded with a secret masked.")]
    MaskedSecret,
    #[error("It answers a task that this run has not started.")]
    UnknownTask,
    #[error("Its arguments are not an object that can be sent.")]
    NotAnObject,
}

struct Rerun<'a> {
    runtime: &'a Runtime,
    session: &'a Session,
    options: Options,
    catalog: Rc<Catalog>,
    /// The recording is one of the user's own sessions, so the rules in it were the user's.
    is_own: bool,
    /// A write of this run that ended in doubt. Later writes may build on it.
    doubt: Option<CallId>,
    /// The live peer's id for each recorded task and context: at most two for each send.
    ids: HashMap<String, String>,
}

impl Rerun<'_> {
    async fn rerun_call(&mut self, call: &Call) -> Result<Entry, Error> {
        let session = self.session;
        let entry = |change: Change, reason: Option<String>| Entry { reason, ..Entry::of_call(change, session, call) };
        let skip = |reason: String| Ok(entry(Change::Skipped, Some(reason)));
        let catalog = self.catalog.clone();
        let is_tool = call.kind() == CallKind::Tool;
        let tool = if is_tool { catalog.find(&call.target.name) } else { None };
        let write = self.why_write(call, tool);
        if call.runs().max == 0 && call.attempts.iter().all(|attempt| attempt.never_ran()) {
            return skip("It never reached the recorded peer.".into());
        }
        if is_tool && tool.is_none() && call.state() == State::Done && !call.is_write() {
            return Ok(entry(Change::Missing, Some("The live peer does not list this tool.".into())));
        }
        if session.withheld().lacks_arguments(call)? {
            return skip("Its arguments were not kept.".into());
        }
        if !self.options.sends_writes
            && let Some(why) = write
        {
            return skip(format!("{why} --writes sends it."));
        }
        if write.is_some()
            && let Some(doubt) = self.doubt
        {
            return skip(format!("It is a write, and call {doubt} before it is in doubt."));
        }
        let arguments = match self.arguments(call, tool, write.is_some())? {
            Ok(arguments) => arguments,
            Err(reason) => return skip(reason.to_string()),
        };

        let live_session = self.runtime.own_session()?;
        let id = self.begin(call, arguments, write.is_some()).await?;
        live_session.recorder.until(|live| live.call(id).is_none_or(|call| !call.is_active())).await?;
        let live = live_session.recorder.session();
        let new = live.call(id).ok_or_else(|| Error::Refused(format!("call {id} is no longer in its recording")))?;
        if write.is_some() && new.state() == State::InDoubt {
            self.doubt.get_or_insert(id);
        }
        self.learn_ids(call, &live, new)?;
        // If a later message continued the task, the call shows the task's later state. That message is compared instead.
        let was_answered = call.task().is_some_and(|task| task.continued_by.is_some());
        let before = normalize::response(session, call)?;
        let after = normalize::response(&live, new)?;
        let is_withheld = session
            .payloads()
            .answer(call)?
            .is_some_and(|answer| crate::journal::placeholder::is_withheld(answer.json()));
        let before = if is_withheld { None } else { before };
        let mut differences = Differences::default();
        let is_comparable = matches!(call.state(), State::Done | State::Failed) && call.state() != new.state();
        if before.is_none() && after.is_some() && !is_comparable {
            let reason = format!("The recording has no answer to compare. Now it is {}.", new.state().name());
            return Ok(Entry { after: Some(id), ..entry(Change::Sent, Some(reason)) });
        }
        let state = if was_answered { State::NeedsInput } else { call.state() };
        differences.compare_field("state", state.name(), new.state().name());
        if !was_answered && let (Some(before), Some(after)) = (&before, &after) {
            differences.compare(before, after, &self.options.ignored);
        }
        let change = if differences.is_empty() { Change::Same } else { Change::Changed };
        Ok(Entry { after: Some(id), differences, ..entry(change, after.is_none().then(|| new.explain())) })
    }

    /// Why a call is not known to be a read. Anyone can write a recording, so its contract is trusted
    /// only if the user's own rule declared it.
    fn why_write(&self, call: &Call, tool: Option<&Tool>) -> Option<&'static str> {
        if call.kind() == CallKind::Fetch {
            return None;
        }
        let rules = self.options.against.rules(&call.target.name, &RuleOverrides::default()).rules;
        if let Some(contract) = rules.contract {
            return (contract != Contract::Read).then_some("Your config makes it a write.");
        }
        if call.is_send() {
            return Some("A message to an agent is a write.");
        }
        let hint = tool.and_then(|tool| tool.definition()["annotations"]["readOnlyHint"].as_bool());
        let (recorded, source) = call.contract();
        if source == ContractSource::Declared {
            if recorded != Contract::Read {
                return Some("It was recorded as a write.");
            }
            if self.is_own && hint != Some(false) {
                return None;
            }
        }
        if hint == Some(true) {
            return (rules.hints == HintPolicy::Ignore).then_some("Your config ignores the hint that it is a read.");
        }
        if recorded == Contract::Read {
            return Some("Only the recording calls it a read, and not your config or the live peer.");
        }
        Some("Nothing says that it is a read.")
    }

    /// The arguments to send to the live peer.
    fn arguments(&self, call: &Call, tool: Option<&Tool>, is_write: bool) -> Result<Result<Object, Unsendable>, Error> {
        let (mut arguments, key_at) = normalize::arguments(self.session, call)?;
        if call.gaps.arguments {
            return Ok(Err(Unsendable::UnknownArguments));
        }
        if mask::holds_ours(
            &self.session.with_reveal(Reveal::MarkedMasks, || self.session.payloads().arguments(call))?.0,
        ) {
            return Ok(Err(Unsendable::MaskedSecret));
        }
        match call.kind() {
            CallKind::Send => {
                let task = message::task(&arguments).map(|task| self.ids.get(task.as_str()));
                if task == Some(None) {
                    return Ok(Err(Unsendable::UnknownTask));
                }
                let context = message::context(&arguments).and_then(|context| self.ids.get(context));
                let parts = crate::protocol::a2a::Part::all_of(&arguments).into_iter();
                let parts = parts.map(|part| part.unwrapped(normalize::dialect(self.session, call))).collect();
                let mut new = message::new(parts, task.flatten().map(|id| &**id), context.map(|id| &**id));
                let kept = ["metadata", crate::protocol::acp::AGENT].into_iter();
                new.extend(kept.filter_map(|name| Some((name.to_owned(), arguments.get_mut(name)?.take()))));
                return Ok(Ok(new));
            }
            // On a read, an argument that looks like a key names some earlier write.
            CallKind::Tool if !is_write => {}
            CallKind::Tool => {
                let key_arg = self.options.against.rules(&call.target.name, &RuleOverrides::default()).key_arg;
                let live_at = key::find_path(tool, key_arg.as_deref(), &arguments);
                arguments = key::without(runtime::strip_call_ids(call, arguments, &key_at), &live_at);
            }
            _ => arguments = normalize::request(self.session, call)?,
        }
        Ok(match arguments {
            Value::Object(arguments) => Ok(arguments),
            _ => Err(Unsendable::NotAnObject),
        })
    }

    async fn begin(&self, call: &Call, arguments: Object, is_write: bool) -> Result<CallId, Error> {
        let peer = self.options.against.clone();
        let name = &*call.target.name;
        if call.kind() != CallKind::Fetch {
            let approval = if self.options.is_approved { Approval::Granted } else { Approval::NobodyToAsk };
            let overrides = RuleOverrides { attempts: is_write.then_some(1), ..RuleOverrides::default() };
            let new = NewCall { overrides, ..NewCall::new(peer, name, ArgumentInput::Json(arguments), approval) };
            return Ok(runtime::start_call(self.runtime, new).await?.handle.call);
        }
        let method = if &*call.target.method == mcp::READ { mcp::READ } else { mcp::GET_PROMPT };
        let spec = CallSpec::read(method, name, arguments.into(), peer.setup_rules(&RuleOverrides::default()));
        Ok(begin_call(&self.runtime.own_session()?.connection(peer)?, spec)?.id)
    }

    /// Maps the recorded task and context ids to the live peer's, because later messages refer to them.
    fn learn_ids(&mut self, old: &Call, live: &Session, new: &Call) -> Result<(), Error> {
        if let Some((before, after)) = old.task().zip(new.task()) {
            self.ids.insert(before.id.as_str().into(), after.id.as_str().into());
        }
        if old.is_send()
            && let Some((before, after)) = self.session.payloads().answer(old)?.zip(live.payloads().answer(new)?)
            && let Some((before, after)) = message::context(&before.value()).zip(message::context(&after.value()))
        {
            self.ids.insert(before.into(), after.into());
        }
        Ok(())
    }
}

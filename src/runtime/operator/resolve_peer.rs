//! Finds the peer of a recorded call in the current config, and checks that the caller is the same.

use std::path::Path;

use crate::config::{Address, ConfigLoader, Peer, Remote, Target, VariableSelection};
use crate::engine::{Acceptance, Call, Caller, Relation, State};
use crate::journal::{Event, SameCaller};
use crate::runtime::error::Error;
use crate::runtime::peer::caller::CallerHasher;
use crate::runtime::peer::connection::Connection;
use crate::runtime::peer::environment::{self, Comparison};
use crate::secrets::redact;
use crate::session::{Session, Store, ambient, request_heads};
use crate::util::commands;

/// Where a recording comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// The recording is a session in the user's own data directory.
    Own,
    /// Anyone may have written the file.
    Foreign,
}

impl Provenance {
    pub fn of(store: &Store, recording: &Path) -> Provenance {
        if store.own_session_path(recording).is_some() { Provenance::Own } else { Provenance::Foreign }
    }
}

/// What to do if a tapped server's variables differ in this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDifference {
    Refuse,
    /// The operator has confirmed that the difference does not matter.
    Accept,
}

/// The peer through which a recorded call can be reached today. A command or URL is taken only from the user's own
/// recordings, since anyone can write a file.
pub fn resolve_peer(
    loader: &ConfigLoader,
    session: &Session,
    call: &Call,
    against: Option<&str>,
    provenance: Provenance,
) -> Result<Peer, Error> {
    let is_own = provenance == Provenance::Own;
    let config = loader.load()?;
    let name = &*call.target.peer;
    let record = if is_own { session.state.peer(call.target.identity).map(|peer| &peer.record) } else { None };
    // A project's peer counts without trust only where the user has called it by name.
    let was_named = !session.state.is_tap && record.is_none_or(|record| !record.standalone);
    let named = if was_named { config.find(name) } else { config.find_trusted(name) };
    // A tap's peer may have no address but the one in its recording.
    let is_recorded = |chosen: &&str| is_own && *chosen == name && named.is_none_or(Peer::is_only_rules);
    if let Some(chosen) = against.filter(|chosen| !is_recorded(chosen)) {
        let peer = config.choose(chosen, &[])?;
        return if is_own { with_tapped_environment(loader, session, peer, OnDifference::Accept) } else { Ok(peer) };
    }
    if let Some(remote) = record.and_then(|record| record.remote.as_ref()).filter(|remote| remote.is_whole()) {
        check_bridge_variables(name, remote)?;
        let peer = config.bridged(Some(name), remote)?;
        let address = peer.address()?;
        if against.is_none() {
            check_bridged_url(call, &address)?;
            check_caller(session, call, &CallerHasher::new(&loader.home).of_peer(&peer, &address))?;
        }
        return Ok(peer);
    }
    let mut configured = named.cloned();
    if let Some(Target::Command { cwd: cwd @ None, .. }) = configured.as_mut().map(|peer| &mut peer.target) {
        *cwd = record.and_then(|record| record.cwd.clone());
    }
    let standalone = record.filter(|record| record.standalone).map(|record| {
        let command = || Target::command(record.command.clone(), record.cwd.clone());
        let target = record.url.clone().map_or_else(command, Target::url);
        if session.state.is_tap {
            config.tapped(Some(name), target).with_credentials_of(named)
        } else {
            config.unnamed(name, target)
        }
    });
    let is_same = |peer: &Peer| peer.address().map(|address| address.identity == call.target.identity);
    let peer = match (configured, standalone) {
        (Some(peer), _) if is_same(&peer).unwrap_or(false) => Ok(peer),
        (_, Some(peer)) if !peer.target.summary().is_empty() => Ok(peer),
        (Some(peer), _) => is_same(&peer).map_err(Error::from).and(Err(Error::Refused(format!(
            "`{name}` is configured with another address than call {} used; if it is the same server, add `{}`",
            call.id,
            commands::option("--against", name)
        )))),
        (None, _) => Err(Error::Refused(format!(
            "the peer `{name}` of call {} is not configured; name one that reaches the same server with `--against PEER`",
            call.id
        ))),
    }?;
    if !is_own {
        return Ok(peer);
    }
    let on_difference = if against.is_some() { OnDifference::Accept } else { OnDifference::Refuse };
    let peer = with_tapped_environment(loader, session, peer, on_difference)?;
    if against.is_none() {
        check_caller(session, call, &CallerHasher::new(&loader.home).of_peer(&peer, &peer.address()?))?;
    }
    Ok(peer)
}

/// Refuses to go on without a variable that a bridge had from its client.
fn check_bridge_variables(name: &str, remote: &Remote) -> Result<(), Error> {
    let Some(variable) = remote.unset_variable() else { return Ok(()) };
    let file = remote.client_file(name, None).map(|file| file.to_string_lossy().into_owned());
    Err(Error::Refused(format!(
        "the tap of `{name}` had the variable {variable} from its client, and here that is unset or empty.\n\
         For a wrapped entry, the value is in the client's file. Set the variable to it, or add `{} {}` to use that \
         file in place of your own config and its rules.",
        commands::option("--config", file.as_deref().unwrap_or("FILE")),
        commands::option("--against", name)
    )))
}

/// Refuses a URL that a variable gives now, if the call's bridge had another.
fn check_bridged_url(call: &Call, address: &Address) -> Result<(), Error> {
    if address.identity == call.target.identity {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "`{}` has another URL here than it had for call {}.\nSet its variable as your client does, or add `{}` if the \
         server is the same.",
        call.target.peer,
        call.id,
        commands::option("--against", &call.target.peer)
    )))
}

/// Whether the configured `caller` is a call's own.
///
/// The user's own config needs no proof from the server. Format 1 recorded no caller, and its keys still give
/// their outcomes.
pub fn is_own_caller(call: &Call, caller: &Caller) -> bool {
    call.callers.is_empty() || call.callers.relation(caller, Acceptance::Accepted) == Relation::Same
}

/// Whether a call that may have run was recorded without its caller, and a credential is involved, then or now.
pub fn is_caller_unrecorded(session: &Session, call: &Call, caller: &Caller) -> Result<bool, Error> {
    if !call.callers.is_empty() || call.state() == State::NotRun {
        return Ok(false);
    }
    if caller.has_credential() || !session.state.is_tap {
        return Ok(caller.has_credential());
    }
    let is_credential = |name: &str| redact::is_secret_name(name) && !ambient::is_header(&name.to_ascii_lowercase());
    let heads = request_heads(session, call)?;
    Ok(heads.iter().any(|head| head.identity.is_some() || head.headers.iter().any(|(name, _)| is_credential(name))))
}

/// Refuses to act on a call as another caller, since a lookup in another account would not find its effect.
pub fn check_caller(session: &Session, call: &Call, caller: &Caller) -> Result<(), Error> {
    if is_caller_unrecorded(session, call, caller)? {
        return Err(Error::Refused(format!(
            "call {} was recorded without its caller, so this might reach another account.\n\
             If `{name}` is configured for the account that the call used, add `{}`.",
            call.id,
            commands::option("--against", &call.target.peer),
            name = call.target.peer
        )));
    }
    if is_own_caller(call, caller) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "call {} was made with other credentials or variables than `{name}` has here, so this might reach another \
         account.\nGive the peer the ones that the call had. If they are for the same account, add `{}`.",
        call.id,
        commands::option("--against", &call.target.peer),
        name = call.target.peer
    )))
}

/// Records the operator's confirmation that the call's own peer, as it is configured now, is the same caller.
pub fn confirm_same_caller(connection: &Connection, call: &Call) -> Result<(), Error> {
    let caller = connection.caller();
    let is_unknown = call.callers.relation(&caller, Acceptance::Accepted) == Relation::Unknown;
    if is_unknown && connection.address.identity == call.target.identity {
        connection.recorder.record(Event::Caller(SameCaller { call: call.id, caller }))?;
    }
    Ok(())
}

/// A tapped server with the variables that its client gave it.
/// If those differ here, it is an error unless the operator has confirmed that they do not matter.
pub fn with_tapped_environment(
    loader: &ConfigLoader,
    session: &Session,
    mut peer: Peer,
    on_difference: OnDifference,
) -> Result<Peer, Error> {
    let Ok(Address { identity, endpoint, .. }) = peer.address() else { return Ok(peer) };
    let compared =
        session.state.peer(identity).and_then(|known| environment::compare(&loader.home, &known.record, &endpoint));
    let Some(Comparison { differing, surplus, configuring }) = compared else { return Ok(peer) };
    if !differing.is_empty() && on_difference == OnDifference::Refuse {
        return Err(Error::Refused(format!(
            "`{name}` was not started, because it might use other data than it did behind its tap. These variables \
             are missing here, or differ: {}.\nSet them as your client does, or use `{}` if they do not matter.",
            differing.join(", "),
            commands::option("--against", &peer.name),
            name = peer.name
        )));
    }
    let tapped = peer.tapped.get_or_insert_default();
    tapped.unset.extend(surplus);
    tapped.selection = VariableSelection::Recorded(configuring);
    Ok(peer)
}

/// Makes a peer an agent if the call is a send. A peer that is named by a recording or a URL has no protocol of its
/// own.
pub fn with_protocol_of(peer: Peer, call: &Call) -> Peer {
    if call.is_send() { peer.into_agent() } else { peer }
}

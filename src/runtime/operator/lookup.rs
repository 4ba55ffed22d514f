//! Makes a read that the operator has chosen, through the connection that a verify rule's lookup would take.

use serde_json::{Value, json};

use super::request::{Limits, OperatorRead};
use super::runs::connection_for;
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Call, CallId, Digest, Goal};
use crate::protocol::mcp::{self, Catalog, Tool};
use crate::runtime::arguments;
use crate::runtime::dispatch::begin_call;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::runtime::peer::connection::Connection;
use crate::session::{Session, check_peer_is_readable, recorded_tools};

/// Whether a tool is a read by the user's contract, or by a claim that the rules believe and that it has always made.
/// A rule pack, or a case for these `arguments`, can overrule the claim.
pub fn is_known_read(
    session: &Session,
    identity: Digest,
    peer: &Peer,
    catalog: &Catalog,
    name: &str,
    arguments: Option<&Value>,
) -> bool {
    let claims = session.state.hints.limit(identity, name, catalog.find(name).map(Tool::claims).unwrap_or_default());
    let overrides = RuleOverrides::default();
    let mut rules = peer.rules(name, &overrides);
    peer.refine(&mut rules, name, &overrides, catalog, arguments);
    !rules.rules.is_write(claims)
}

/// Begins the read, and returns its id.
pub fn begin_read(
    live: &LiveSession,
    call: &Call,
    read: OperatorRead,
    limits: Limits,
    against: Option<&str>,
) -> Result<CallId, Error> {
    check_peer_is_readable(&live.recorder.session(), call)
        .map_err(|reason| Error::Refused(format!("call {} {reason}", call.id)))?;
    let connection = connection_for(live, call, Goal::Verify, None, against)?;
    let peer = connection.peer.borrow().clone();
    if peer.is_agent() {
        let text = format!("call {} went to an MCP server, and {} is an agent; name a server", call.id, peer.name);
        return Err(Error::Refused(text));
    }
    let overrides = RuleOverrides::from(limits);
    let spec = match read {
        OperatorRead::ToolList { cursor } => {
            let params = cursor.map_or(json!({}), |cursor| json!({"cursor": cursor}));
            CallSpec::read(mcp::LIST_TOOLS, "", params, peer.setup_rules(&overrides))
        }
        OperatorRead::Tool { name, arguments } => {
            let arguments = Value::Object(arguments);
            check_is_read(&connection, call, &name, &arguments)?;
            arguments::check(&arguments)?;
            let spec = CallSpec::read(mcp::CALL_TOOL, &name, arguments, peer.rules(&name, &overrides));
            CallSpec { parent: Some(call.id), ..spec }
        }
    };
    let id = begin_call(&connection, CallSpec { overrides, ..spec })?.id;
    live.recorder.sync()?;
    Ok(id)
}

/// The read is sent with no approval, and again if its reply is lost, so it must not be a write.
fn check_is_read(connection: &Connection, call: &Call, name: &str, arguments: &Value) -> Result<(), Error> {
    let session = connection.recorder.session();
    // A peer that is named with `--against` may never have been asked for its tools.
    let (identity, catalog) = match recorded_tools(&session, connection.address.identity)? {
        Some(catalog) => (connection.address.identity, catalog),
        None => (call.target.identity, recorded_tools(&session, call.target.identity)?.unwrap_or_default()),
    };
    let peer = connection.peer.borrow();
    if name != &*call.target.name && is_known_read(&session, identity, &peer, &catalog, name, Some(arguments)) {
        return Ok(());
    }
    if !catalog.tools.is_empty() && catalog.find(name).is_none() {
        return Err(Error::Refused(format!(
            "`{}` lists no tool `{name}`; verify the call without `--with` to see its reads",
            peer.name
        )));
    }
    Err(Error::Refused(format!(
        "`{name}` is not known to be a read of `{}`, so it was not sent; if it is one, give it `contract = \"read\"` in \
         your config",
        peer.name
    )))
}

/// Whether the tap that a call came through now has a verify rule for the call's tool.
pub fn tap_has_rule(live: &LiveSession, call: &Call) -> Result<bool, Error> {
    let tap = live.tap.borrow().clone().ok_or_else(|| Error::Refused("its tap has ended".into()))?;
    let connection = tap.connection(call)?;
    let rules = connection.peer.borrow().rules(&call.target.name, &RuleOverrides::default());
    Ok(rules.verify.is_some())
}

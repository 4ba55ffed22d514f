//! What a client says of itself, in its handshake or in each request's `_meta`.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::SESSION_HEADER;
use crate::config::clients::{ClientProfile, ClientTransport};
use crate::engine::Rules;
use crate::journal::{ExchangeId, Frame};
use crate::protocol::jsonrpc::{object, text};

/// A longer name is not a client's, and is ignored.
const MAX_NAME_BYTES: usize = 128;
/// How many handshakes are remembered on one link. The client of an older one is unknown.
const MAX_HANDSHAKES: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientInfo {
    pub name: Option<Arc<str>>,
    /// The client has declared that it can show its user a form.
    pub can_elicit: bool,
    pub transport: ClientTransport,
}

impl ClientInfo {
    pub fn profile(&self) -> &'static ClientProfile {
        ClientProfile::named(self.name.as_deref().unwrap_or_default())
    }

    /// Adds what is known of the client to the rules of one of its calls.
    pub fn apply_to(&self, rules: &mut Rules) {
        if let Some(name) = &self.name {
            ClientProfile::apply(name, self.transport, rules);
        }
    }

    /// The same client, with whatever a request's `clientInfo` and capabilities say instead.
    pub(super) fn updated(self, info: Option<&RawValue>, capabilities: Option<&RawValue>) -> ClientInfo {
        ClientInfo {
            name: info.and_then(name_in).or(self.name),
            can_elicit: capabilities.map_or(self.can_elicit, offers_forms),
            transport: self.transport,
        }
    }
}

fn name_in(info: &RawValue) -> Option<Arc<str>> {
    #[derive(Deserialize)]
    struct Implementation<'a> {
        #[serde(borrow)]
        name: &'a RawValue,
    }
    let name = text(Some(object::<Implementation>(info.get())?.name))?;
    (1..=MAX_NAME_BYTES).contains(&name.len()).then(|| name.into())
}

fn offers_forms(capabilities: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Capabilities {
        elicitation: Modes,
    }
    #[derive(Deserialize)]
    struct Modes {
        form: Option<IgnoredAny>,
        url: Option<IgnoredAny>,
    }
    // A capability that names no mode stands for forms, as it did before there were modes.
    object::<Capabilities>(capabilities.get())
        .is_some_and(|Capabilities { elicitation }| elicitation.form.is_some() || elicitation.url.is_none())
}

/// What ties a request to its client's handshake. Headers have the values that a recording gives them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClientChannel {
    /// A link on stdio has one client.
    Pipe,
    Session(Box<str>),
    /// In the HTTP+SSE transport, the stream is the session.
    Stream(ExchangeId),
    /// A server may give out no sessions, and then only this header is left.
    UserAgent(Box<str>),
}

impl ClientChannel {
    pub fn of(frame: &Frame<'_>) -> ClientChannel {
        let Some(http) = &frame.http else { return ClientChannel::Pipe };
        let header = |name: &str| http.headers.get(name).map(String::as_str);
        ClientChannel::of_http(http.stream, header(SESSION_HEADER), header("user-agent"))
    }

    pub fn of_http(stream: Option<ExchangeId>, session: Option<&str>, user_agent: Option<&str>) -> ClientChannel {
        match (stream, session) {
            (Some(stream), _) => ClientChannel::Stream(stream),
            (None, Some(session)) => ClientChannel::Session(session.into()),
            (None, None) => ClientChannel::UserAgent(user_agent.unwrap_or_default().into()),
        }
    }

    /// The client of a channel on which nobody has said anything of itself.
    pub fn unknown_client(&self) -> ClientInfo {
        let transport = if *self == ClientChannel::Pipe { ClientTransport::Stdio } else { ClientTransport::Http };
        ClientInfo { transport, ..ClientInfo::default() }
    }
}

/// The clients that have introduced themselves on one link.
#[derive(Debug, Default)]
pub struct Handshakes {
    clients: HashMap<ClientChannel, ClientInfo>,
    oldest_first: VecDeque<ClientChannel>,
}

impl Handshakes {
    pub fn client_on(&self, channel: &ClientChannel) -> ClientInfo {
        self.clients.get(channel).cloned().unwrap_or_else(|| channel.unknown_client())
    }

    pub(super) fn add(&mut self, channel: ClientChannel, client: ClientInfo) {
        if let Some(known) = self.clients.get_mut(&channel) {
            // Clients on one HTTP library share a user agent, and a request can then be any one's.
            let is_shared = matches!(channel, ClientChannel::UserAgent(_)) && *known != client;
            *known = if is_shared { channel.unknown_client() } else { client };
            return;
        }
        if self.oldest_first.len() == MAX_HANDSHAKES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.clients.remove(&oldest);
        }
        self.oldest_first.push_back(channel.clone());
        self.clients.insert(channel, client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(info: &str, capabilities: &str) -> ClientInfo {
        let [info, capabilities] = [info, capabilities].map(|json| serde_json::from_str::<&RawValue>(json).ok());
        ClientInfo::default().updated(info, capabilities)
    }

    #[test]
    fn only_a_client_that_offers_forms_can_elicit() {
        for (capabilities, can_elicit) in [
            ("{}", false),
            (r#"{"elicitation":null}"#, false),
            (r#"{"elicitation":{}}"#, true),
            (r#"{"elicitation":{"url":{}}}"#, false),
            (r#"{"elicitation":{"form":{},"url":{}}}"#, true),
        ] {
            assert_eq!(client("", capabilities).can_elicit, can_elicit, "{capabilities}");
        }
    }

    #[test]
    fn a_user_agent_that_two_clients_share_names_neither() {
        let channel = ClientChannel::of_http(None, None, Some("node"));
        let mut handshakes = Handshakes::default();
        let mut names = Vec::new();
        for name in ["opencode", "opencode", "other", "opencode"] {
            handshakes.add(channel.clone(), client(&format!(r#"{{"name":"{name}"}}"#), "{}"));
            names.push(handshakes.client_on(&channel).name);
        }
        assert_eq!(names, [Some("opencode".into()), Some("opencode".into()), None, None]);
    }
}

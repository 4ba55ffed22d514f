//! Finds out which client a guarded request comes from.

use super::Guard;
use crate::config::ToolRules;
use crate::config::clients::ClientTransport;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{ClientChannel, ParsedRequest};
use crate::tap::pending::PendingRequest;

impl Guard {
    /// Notes the client of a request that came on this channel. Its handshake is read from the recording.
    pub fn identify_client(&self, pending: &PendingRequest, request: &str, channel: &ClientChannel) {
        let introduced = self.session.as_ref().and_then(|tap_session| {
            _ = tap_session.recorder.catch_up();
            Some(tap_session.recorder.session().state.decoder(tap_session.link)?.client_on(channel))
        });
        let introduced = introduced.unwrap_or_else(|| channel.unknown_client());
        if let Some(message) = Message::parse(request).first() {
            pending.set_client(ParsedRequest::new(message).client(introduced));
        }
    }

    /// The rules for a request's tool, with what is known of its client.
    pub(super) fn rules_for(&self, pending: &PendingRequest, tool: &str) -> ToolRules {
        let mut rules = self.setup.rules(tool);
        let client = pending.client();
        client.apply_to(&mut rules.rules);
        if client.transport == ClientTransport::Stdio {
            rules.rules.profile_timeout = client.profile().inherited_timeout().or(rules.rules.profile_timeout);
        }
        rules
    }
}

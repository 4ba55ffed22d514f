//! Reads a request's tool, its arguments and its `_meta`.

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{CALL_TOOL, ClientInfo, INITIALIZE, key};
use crate::engine::{Digest, Key, Round};
use crate::journal::Observed;
use crate::protocol::jsonrpc::{Message, object, text};
use crate::util::json::parse_bounded;

/// Every field is taken raw, so that one of the wrong type does not hide the others.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Params<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    #[serde(borrow)]
    uri: Option<&'a RawValue>,
    #[serde(borrow)]
    task_id: Option<&'a RawValue>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    idempotency_key: Option<&'a RawValue>,
    #[serde(borrow)]
    request_id: Option<&'a RawValue>,
    #[serde(borrow)]
    reason: Option<&'a RawValue>,
    #[serde(borrow)]
    input_responses: Option<&'a RawValue>,
    #[serde(borrow)]
    request_state: Option<&'a RawValue>,
    #[serde(borrow)]
    client_info: Option<&'a RawValue>,
    #[serde(borrow)]
    capabilities: Option<&'a RawValue>,
    #[serde(borrow, rename = "_meta")]
    meta: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta<'a> {
    #[serde(borrow)]
    progress_token: Option<&'a RawValue>,
    #[serde(borrow)]
    budget_ms: Option<&'a RawValue>,
    #[serde(borrow)]
    traceparent: Option<&'a RawValue>,
    #[serde(borrow, rename = "dev.indoubt/key")]
    key: Option<&'a RawValue>,
    #[serde(borrow, rename = "io.modelcontextprotocol/clientInfo")]
    client_info: Option<&'a RawValue>,
    #[serde(borrow, rename = "io.modelcontextprotocol/clientCapabilities")]
    client_capabilities: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    /// The token of the request that a progress notification reports on.
    pub fn progress_token(&self) -> Option<&'a RawValue> {
        #[derive(Default, Deserialize)]
        struct Progress<'a> {
            #[serde(borrow, rename = "progressToken")]
            token: Option<&'a RawValue>,
        }
        if self.method.as_deref() != Some(super::PROGRESS) {
            return None;
        }
        self.params::<Progress>().token
    }

    /// A request's arguments: a tool's or a prompt's own, and otherwise all its parameters.
    pub fn arguments(&self) -> &'a str {
        #[derive(Default, Deserialize)]
        struct Call<'a> {
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
        }
        let has_own = self.method.as_deref().is_some_and(super::has_own_arguments);
        let arguments = if has_own { self.params::<Call>().arguments } else { self.params };
        arguments.map_or("{}", RawValue::get)
    }
}

pub struct ParsedRequest<'a> {
    pub method: &'a str,
    params: Params<'a>,
    meta: Meta<'a>,
    /// The name of an observed call, which is not among its parameters.
    observed_name: Option<&'a str>,
    /// A peer, and the request's fingerprint if the request went there. This is set only if the arguments hold no key
    /// of a well-known name.
    precomputed: Option<(Digest, Digest)>,
}

impl<'a> ParsedRequest<'a> {
    pub fn new(message: &'a Message<'a>) -> ParsedRequest<'a> {
        ParsedRequest::read(message.method.as_deref().unwrap_or_default(), message.params())
    }

    pub fn of_observed(call: &'a Observed<'a>) -> ParsedRequest<'a> {
        let arguments = call.arguments.as_ref().map(|arguments| arguments.json);
        let params = Params { arguments, meta: call.meta, ..Params::default() };
        ParsedRequest { observed_name: Some(&call.name), ..ParsedRequest::read(&call.method, params) }
    }

    pub(super) fn read(method: &'a str, params: Params<'a>) -> ParsedRequest<'a> {
        let meta = params.meta.and_then(|meta| object(meta.get())).unwrap_or_default();
        ParsedRequest { method, params, meta, observed_name: None, precomputed: None }
    }

    pub(super) fn precompute_fingerprint(&mut self, peer: Digest) {
        let arguments = Some(self.arguments()).filter(|arguments| !key::may_be_given(None, arguments));
        self.precomputed = arguments.map(|arguments| (peer, self.fingerprint(peer, &arguments)));
    }

    /// The request's fingerprint, with its key as [`ParsedRequest::key`] gives it.
    pub fn identify(
        &self,
        peer: Digest,
        configured: Option<&str>,
        header: Option<&str>,
    ) -> (Digest, Option<(Key, bool)>) {
        if let Some((_, fingerprint)) = self.precomputed.filter(|(guess, _)| *guess == peer && configured.is_none()) {
            return (fingerprint, self.key_outside_arguments(header));
        }
        let arguments = self.arguments();
        (self.fingerprint(peer, &arguments), self.key(&arguments, configured, header))
    }

    /// The name of the request's tool or prompt, the URI of its resource, or the id of its task.
    pub fn name(&self) -> Cow<'a, str> {
        let in_params = || text(self.params.name.or(self.params.uri).or(self.params.task_id));
        self.observed_name.map(Cow::Borrowed).or_else(in_params).unwrap_or_default()
    }

    /// The request's client, as the request describes it, or else as the client `introduced` itself earlier.
    pub fn client(&self, introduced: ClientInfo) -> ClientInfo {
        if self.method == INITIALIZE {
            introduced.updated(self.params.client_info, self.params.capabilities)
        } else {
            introduced.updated(self.meta.client_info, self.meta.client_capabilities)
        }
    }

    pub fn progress_token(&self) -> Option<&'a RawValue> {
        self.meta.progress_token
    }

    /// Which `input_required` result the request answers, if it answers one.
    pub fn round(&self) -> Option<Round> {
        let is_answer = self.params.input_responses.is_some() || self.params.request_state.is_some();
        if !is_answer || !super::is_work(self.method) {
            return None;
        }
        Some(super::elicitation::round(self.request_state().as_deref()))
    }

    pub fn request_state(&self) -> Option<Cow<'a, str>> {
        text(self.params.request_state)
    }

    /// For a cancellation: which request, and why.
    pub fn cancels(&self) -> Option<(&'a RawValue, Cow<'a, str>)> {
        if self.method != super::CANCELLED {
            return None;
        }
        let id = self.params.request_id?;
        Some((id, text(self.params.reason).unwrap_or_default()))
    }

    pub fn budget(&self) -> Option<Duration> {
        self.meta.budget_ms?.get().parse::<f64>().ok().map(|millis| Duration::from_millis(millis as u64))
    }

    pub fn traceparent(&self) -> Option<Cow<'a, str>> {
        text(self.meta.traceparent)
    }

    /// The request's arguments, or their text if they are too many or nested too deeply to parse.
    pub fn arguments(&self) -> Value {
        let json = self.params.arguments.map_or("{}", RawValue::get);
        parse_bounded(json).unwrap_or_else(|_| json.into())
    }

    /// Equal for two requests of which one could be a retry of the other.
    pub fn fingerprint(&self, peer: Digest, arguments: &Value) -> Digest {
        key::fingerprint(peer, self.method, &self.name(), arguments, &[])
    }

    /// The key that the sender gave the request, and whether the key is among the arguments.
    pub fn key(&self, arguments: &Value, configured: Option<&str>, header: Option<&str>) -> Option<(Key, bool)> {
        if self.method == CALL_TOOL && key::may_be_given(configured, arguments) {
            let path = key::find_path(None, configured, arguments);
            if let Some(key) = key::get(arguments, &path).and_then(|key| key.parse().ok()) {
                return Some((key, true));
            }
        }
        self.key_outside_arguments(header)
    }

    fn key_outside_arguments(&self, header: Option<&str>) -> Option<(Key, bool)> {
        Some((text(self.params.idempotency_key.or(self.meta.key)).as_deref().or(header)?.parse().ok()?, false))
    }
}

/// Enough of a W3C trace's id to tell traces apart.
pub fn trace(traceparent: &str) -> Option<NonZeroU64> {
    let id = u128::from_str_radix(traceparent.split('-').nth(1)?, 16).ok()?;
    NonZeroU64::new((id >> 64) as u64 ^ id as u64)
}

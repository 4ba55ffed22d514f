//! One entry of an HTTP archive, with its credentials left out.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use super::event_time::EventTime;
use super::lenient_json::{Fields, Node};
use super::observed::{Arguments, ObservedCall, Outcome};
use crate::config::Secrets;
use crate::journal::{ExchangeEnding, Headers, Shape};
use crate::protocol::mcp;
use crate::secrets::redact;
use crate::util::json;
use crate::util::text::{excerpt, without_bom};

/// The errors by which browsers report that a request was never sent.
const NOT_SENT_ERRORS: [&str; 6] =
    ["CONNECTION_REFUSED", "ECONNREFUSED", "NAME_NOT_RESOLVED", "ENOTFOUND", "ERR_CERT_", "ERR_BLOCKED_BY_CLIENT"];

pub struct Entry<'a> {
    pub fields: Fields<'a>,
    pub request: Fields<'a>,
    pub response: Fields<'a>,
    pub url: Url,
    pub status: u16,
    pub started: EventTime,
    pub ended: EventTime,
    pub secrets: Secrets,
}

impl Entry<'_> {
    /// A body, or `None` if it was not captured.
    pub fn body(&self, holder: Node<'_>) -> Option<String> {
        let holder = holder.fields();
        let text = holder.get("text").string().filter(|text| !text.is_empty())?;
        if holder.any(&["encoding", "_encoding"]).text() != "base64" {
            return Some(self.secrets.mask_credentials(&text));
        }
        let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()?;
        Some(self.secrets.mask_credentials(&String::from_utf8_lossy(&bytes)))
    }

    /// The response in frames, each with its time if that is known.
    pub fn frames(&self) -> Vec<(Option<EventTime>, Option<Shape>, String)> {
        let events = self.fields.get("_eventSourceMessages").items().into_iter().map(Node::fields);
        let events = events.filter(|event| !event.text("data").is_empty()).map(|event| {
            let data = self.secrets.mask_credentials(&event.text("data")).replace('\n', "\ndata: ");
            let at = event.get("time").time().map(|time| EventTime { time, ..self.started }.max(self.started));
            (at, Some(Shape::Event), format!("data: {data}\n\n"))
        });
        let events: Vec<_> = events.collect();
        if !events.is_empty() {
            return events;
        }
        let Some(body) = self.body(self.response.get("content")) else { return Vec::new() };
        let start = without_bom(body.trim_start_matches(['\r', '\n'])).trim_start_matches(['\r', '\n']);
        if !["data:", "event:", "id:", "retry:", ":"].iter().any(|field| start.starts_with(field)) {
            return vec![(None, None, body)];
        }
        // Some writers trim the blank line that ends the last event.
        let whole = format!("{}\n\n", start.replace("\r\n", "\n").trim_end());
        whole.split_inclusive("\n\n").map(|block| (None, Some(Shape::Event), block.to_owned())).collect()
    }

    pub fn peer(&self) -> String {
        let host = self.url.host_str().unwrap_or_default();
        self.url.port().map_or(host.into(), |port| format!("{host}:{port}"))
    }

    /// The entry's URL without credentials or a query.
    pub fn endpoint(&self) -> String {
        redact::url(&self.url).split(['?', '#']).next().unwrap_or_default().to_owned()
    }

    /// How the exchange ended, if no whole response came.
    pub fn failure(&self) -> Option<(ExchangeEnding, String)> {
        let error = self.response.any(&["_error", "_failureText"]).or(self.fields.get("_error")).text();
        let how = if self.status == 0 && NOT_SENT_ERRORS.iter().any(|sign| error.contains(sign)) {
            ExchangeEnding::Unsent
        } else if error.contains("ABORTED") {
            ExchangeEnding::Left
        } else if self.status == 0 || !error.is_empty() {
            ExchangeEnding::Broken
        } else {
            return None;
        };
        let error = error.split(' ').map(redact::word).collect::<Vec<String>>().join(" ");
        Some((how, if error.is_empty() { "the archive has no response".into() } else { excerpt(&error) }))
    }
}

/// Which message of an entry is meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Request,
    Response,
}

pub fn headers_of(message: &Fields<'_>, side: Side) -> Headers {
    const OF_RESPONSES: [&str; 4] = ["content-type", "retry-after", "www-authenticate", mcp::SESSION_HEADER];
    let is_response = side == Side::Response;
    let headers = message.get("headers").items().into_iter().map(Node::fields).filter_map(|header| {
        let name = header.text("name").to_ascii_lowercase();
        let value = redact::header(&name, header.text("value").as_bytes(), is_response);
        (!name.starts_with(':') && (!is_response || OF_RESPONSES.contains(&&*name))).then_some((name, value))
    });
    headers.collect()
}

/// The redacted session id in a URL of MCP's HTTP+SSE transport.
pub fn session_in(url: &Url) -> Option<String> {
    let (_, id) = url.query_pairs().find(|(name, _)| name.replace('_', "").eq_ignore_ascii_case("sessionid"))?;
    Some(redact::header(mcp::SESSION_HEADER, id.as_bytes(), false))
}

/// An entry of mcpsnoop's export, whose URL is `mcp://` and then this `place`: a label, a method and a tool.
/// The entry's bodies have no JSON-RPC envelope, and its status is mcpsnoop's own invention.
pub fn report_from_mcpsnoop(
    place: &str,
    request: &Fields<'_>,
    response: &Fields<'_>,
    times: (EventTime, EventTime),
) -> ObservedCall {
    const FAMILIES: [&str; 5] = ["/tools/", "/resources/", "/prompts/", "/tasks/", "/server/"];
    // A label may have a slash in it.
    let at = FAMILIES.iter().filter_map(|family| place.find(family)).min().or(place.find('/')).unwrap_or(place.len());
    let peer = &place[..at];
    let rest = place.get(at + 1..).unwrap_or_default();
    let (method, tool) = rest.strip_prefix("tools/call/").map_or((rest, ""), |tool| (mcp::CALL_TOOL, tool));
    let request_body = request.get("postData").get("text").text();
    let response_body = response.get("content").get("text").text();
    let params = Node::parse(&request_body);
    let answer = Node::parse(&response_body);
    let given = params.get("arguments");
    let arguments = if given.json().contains("[REDACTED]") {
        Arguments::Partial(json::compact(given.json()))
    } else if given.is_some() || !params.is_object() {
        Arguments::of(given)
    } else if mcp::has_own_arguments(method) {
        Arguments::Exact("{}".into())
    } else {
        Arguments::Unknown
    };
    let status = response.get("status").number().unwrap_or(0.0) as u16;
    let title = response.text("statusText");
    let is_rpc_error = answer.get("code").number().is_some() && answer.get("message").is_some();
    let outcome = match status {
        200 | 500 if is_rpc_error && title != "OK" => Outcome::Error(json::compact(answer.json())),
        200 if answer.is_object() => Outcome::Result(json::compact(answer.json())),
        200 if title == "OK" => Outcome::success(),
        500 if answer.get("isError").is_true() => Outcome::Result(json::compact(answer.json())),
        200 | 500 => Outcome::unclear("an answer came that the archive does not hold in full"),
        _ => {
            if title == "Cancelled" {
                Outcome::quit("")
            } else {
                Outcome::lost("the archive holds no answer")
            }
        }
    };
    // The export does not say when the caller cancelled, only that it was before the answer.
    let left =
        (title == "Late Result").then(|| (times.0, Outcome::quit("the archive does not say when it was cancelled")));
    let ended = EventTime { is_estimate: times.1.is_estimate || left.is_some() || outcome.is_no_response(), ..times.1 };
    ObservedCall {
        peer: peer.into(),
        method: method.into(),
        name: params.get("name").or(params.get("uri")).string().map_or(tool.into(), String::from),
        meta: Some(params.get("_meta")).filter(|meta| meta.is_object()).map(|meta| json::compact(meta.json())),
        outcomes: left.into_iter().chain([(ended, outcome)]).collect(),
        was_sent: true,
        started: times.0,
        arguments,
        ..ObservedCall::default()
    }
}

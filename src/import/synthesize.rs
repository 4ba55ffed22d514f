//! Records an observed call as the MCP frames that it would have had, which is how the recording format holds one.

use super::event_time::EventTime;
use super::lenient_json::quote;
use super::observed::{Arguments, ObservedCall, Outcome};
use super::sink::Sink;
use crate::engine::TraceGaps;
use crate::journal::{BUILT_IN, Event, Frame, LinkId, ReportedOutcome, ReportedOutcomeKind, ReportedRequest};
use crate::protocol::mcp;

impl Sink {
    pub fn report(&mut self, report: &ObservedCall) {
        let link = self.link(&report.peer, if report.is_built_in { BUILT_IN } else { "mcp" }, "");
        self.requests += 1;
        let id = self.requests;
        let mut at = report.started;
        let has_arguments = matches!(&*report.method, "" | mcp::CALL_TOOL | "prompts/get");
        let gaps = TraceGaps {
            arguments: has_arguments && !matches!(report.arguments, Arguments::Exact(_)),
            times: at.is_estimate || report.outcomes.iter().any(|(at, _)| at.is_estimate),
            sending: !report.was_sent,
            frames: true,
        };
        let reported = Some(ReportedRequest { gaps, is_read: report.is_read });
        self.record(at, Event::Send(Frame { reported, ..Frame::new(link, request(report, id).as_bytes()) }));
        if let Some(note) = &report.note {
            self.record_outcome(at, link, id, ReportedOutcomeKind::Noted, note);
        }
        for (then, outcome) in &report.outcomes {
            at = at.max(*then);
            let answer = match outcome {
                Outcome::Result(json) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{json}}}"#),
                Outcome::Error(json) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{json}}}"#),
                Outcome::Reported(how, text) => {
                    self.record_outcome(at, link, id, *how, text);
                    continue;
                }
            };
            self.record(at, Event::Recv(Frame::new(link, answer.as_bytes())));
        }
    }

    fn record_outcome(&mut self, at: EventTime, link: LinkId, id: u64, how: ReportedOutcomeKind, text: &str) {
        self.record(
            at,
            Event::Fate(ReportedOutcome { link, exchange: None, id: Some(id.to_string()), how, text: text.into() }),
        );
    }
}

/// The JSON-RPC request that a call would have been.
fn request(call: &ObservedCall, id: u64) -> String {
    let method = if call.method.is_empty() { mcp::CALL_TOOL } else { &call.method };
    let label = if method == "resources/read" { "uri" } else { "name" };
    let params = [
        (!call.name.is_empty()).then(|| format!(r#""{label}":{}"#, quote(&call.name))),
        call.arguments.json().map(|json| format!(r#""arguments":{json}"#)),
        call.meta.as_ref().map(|json| format!(r#""_meta":{json}"#)),
    ];
    let params = params.into_iter().flatten().collect::<Vec<String>>().join(",");
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{{{params}}}}}"#, quote(method))
}

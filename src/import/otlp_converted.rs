//! Writes a span of another format as OTLP JSON, so that one importer finds the calls in every format.

use super::lenient_json::quote;
use crate::engine::Time;

#[derive(Default)]
pub struct ConvertedAttributes(Vec<String>);

impl ConvertedAttributes {
    /// Adds an attribute whose value is any JSON. It replaces an earlier one of that name.
    pub fn add_json(&mut self, name: &str, json: &str) {
        self.0.push(format!(r#"{}:{{"jsonValue":{json}}}"#, quote(name)));
    }

    pub fn add_text(&mut self, name: &str, text: &str) {
        self.add_json(name, &quote(text));
    }

    fn to_json(&self) -> String {
        format!("{{{}}}", self.0.join(","))
    }
}

#[derive(Default)]
pub struct ConvertedSpan {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub is_server: bool,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// `OK`, `ERROR`, or an empty string.
    pub status: String,
    pub status_message: String,
    pub attributes: ConvertedAttributes,
    /// The attributes of the last exception that the span recorded.
    pub exception: Option<ConvertedAttributes>,
}

impl ConvertedSpan {
    pub fn to_json(&self) -> String {
        let [trace, id, parent, name, status, message] =
            [&self.trace, &self.id, &self.parent, &self.name, &self.status, &self.status_message]
                .map(|text| quote(text));
        let [started, ended] = [self.started, self.ended].map(|time| time.map_or(0, |time| i128::from(time.0) * 1_000));
        let kind = if self.is_server { "SERVER" } else { "" };
        let attributes = self.attributes.to_json();
        let exception = self.exception.as_ref().map(ConvertedAttributes::to_json);
        let events = exception.map(|json| format!(r#"{{"name":"exception","attributes":{json}}}"#)).unwrap_or_default();
        format!(
            "{{\"traceId\":{trace},\"spanId\":{id},\"parentSpanId\":{parent},\"name\":{name},\"kind\":\"{kind}\",\
             \"startTimeUnixNano\":{started},\"endTimeUnixNano\":{ended},\"attributes\":{attributes},\
             \"status\":{{\"code\":{status},\"message\":{message}}},\"events\":[{events}]}}"
        )
    }
}

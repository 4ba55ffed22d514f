//! JSON-RPC messages, read lazily so that a large result is never taken apart just to be counted.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::journal::{Frame, Shape};
use crate::transport::sse;

#[derive(Debug, Deserialize)]
pub struct Message<'a> {
    /// Present even when it is `null`.
    #[serde(borrow, default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub method: Option<Cow<'a, str>>,
    #[serde(borrow, default)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub error: Option<&'a RawValue>,
}

fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(from).map(Some)
}

impl<'a> Message<'a> {
    /// The messages in a text: one, several if it is a batch, or none if it is not JSON-RPC.
    pub fn parse(text: &'a str) -> Vec<Message<'a>> {
        let one = |text: &'a str| {
            let message = object::<Message>(text)?;
            (message.method.is_some() || message.id.is_some() || message.error.is_some()).then_some(message)
        };
        let text = text.trim_start_matches('\u{feff}').trim_start();
        if text.starts_with('[') {
            let batch: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            return batch.into_iter().filter_map(|member| one(member.get())).collect();
        }
        one(text).into_iter().collect()
    }

    pub fn params<T: Deserialize<'a> + Default>(&self) -> T {
        self.params.and_then(|params| object(params.get())).unwrap_or_default()
    }

    /// The token of the request that a progress notification reports on.
    pub fn progress_token(&self) -> Option<&'a RawValue> {
        #[derive(Default, Deserialize)]
        struct Params<'a> {
            #[serde(borrow, rename = "progressToken")]
            token: Option<&'a RawValue>,
        }
        self.params::<Params>().token.filter(|_| self.method.as_deref() == Some(super::PROGRESS))
    }

    /// A request's arguments: a tool's or a prompt's own, and otherwise all its parameters.
    pub fn arguments(&self) -> &'a str {
        #[derive(Default, Deserialize)]
        struct Params<'a> {
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
        }
        let has_own = matches!(self.method.as_deref(), Some(super::CALL_TOOL | "prompts/get"));
        let arguments = if has_own { self.params::<Params>().arguments } else { self.params };
        arguments.map_or("{}", RawValue::get)
    }
}

/// Reads a struct from an object only. Serde alone would fill it from an array too.
pub(super) fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    text.starts_with('{').then(|| serde_json::from_str(text).ok()).flatten()
}

/// The texts in a frame that should each be a message, and whether its encoding was broken.
pub fn texts_of<'a>(frame: &'a Frame<'_>) -> (Vec<Cow<'a, str>>, bool) {
    let (text, is_lossy) = frame.payload().lossy();
    let is_mislabelled_stream = frame.exchange.is_some() && (text.starts_with("event:") || text.starts_with("data:"));
    let texts = match frame.shape {
        Some(Shape::Unterminated | Shape::Cut) => Vec::new(),
        Some(Shape::Event) => sse::data(&text).into_iter().map(Cow::Owned).collect(),
        None if is_mislabelled_stream => sse::data(&text).into_iter().map(Cow::Owned).collect(),
        None if text.trim().is_empty() => Vec::new(),
        None => vec![text],
    };
    let mended = |text: Cow<'a, str>| mend(&text).map_or(text, Cow::Owned);
    (if frame.json.is_some() { texts } else { texts.into_iter().map(mended).collect() }, is_lossy)
}

/// The text with `null` for each bare `NaN` and `Infinity`, if it has any. Python writes and reads
/// those, so a message that holds one still has to be tied to its request.
pub fn mend(text: &str) -> Option<String> {
    const WORDS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];
    if !text.trim_start().starts_with(['{', '[']) || !(text.contains("NaN") || text.contains("Infinity")) {
        return None;
    }
    let (mut mended, mut copied, mut is_in_string, mut is_escaped) = (String::new(), 0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            b'N' | b'-' | b'I' if !is_in_string && at >= copied => {
                if let Some(word) = WORDS.iter().find(|word| text[at..].starts_with(**word)) {
                    mended.extend([&text[copied..at], "null"]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| mended + &text[copied..])
}

/// What a tool said, for reading and for verify rules.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub content: Vec<Value>,
    #[serde(rename = "structuredContent")]
    pub structured: Option<Value>,
}

impl ToolResult {
    pub fn parse(result: &str) -> Option<ToolResult> {
        object(result)
    }

    /// A content block's text, or what kind of thing it is.
    pub fn describe(block: &Value) -> String {
        let inner = block.get("resource").unwrap_or(block);
        if let Some(text) = inner["text"].as_str() {
            return text.to_owned();
        }
        let encoded = inner["data"].as_str().or(inner["blob"].as_str());
        let size = encoded.map(|base64| crate::text::size(base64.len() as u64 * 3 / 4));
        let facts = [block["type"].as_str(), inner["uri"].as_str(), inner["mimeType"].as_str(), size.as_deref()];
        format!("({})", facts.into_iter().flatten().collect::<Vec<&str>>().join(", "))
    }

    pub fn texts(&self) -> Vec<&str> {
        self.content.iter().filter_map(|block| block["text"].as_str().or(block["resource"]["text"].as_str())).collect()
    }
}

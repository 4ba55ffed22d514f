//! The text, data and files that messages and artifacts are made of.

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::Dialect;
use crate::config::Version;
use crate::text::size;

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    Data(Value),
    /// A file's bytes, in base64.
    Raw(String),
    Url(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub content: Content,
    pub filename: Option<String>,
    pub media_type: Option<String>,
}

impl Part {
    pub fn new(content: Content) -> Part {
        Part { content, filename: None, media_type: None }
    }

    pub fn file(bytes: &[u8], filename: Option<String>, media_type: Option<String>) -> Part {
        Part { content: Content::Raw(BASE64_STANDARD.encode(bytes)), filename, media_type }
    }

    /// The parts of a message or an artifact. One of an unknown kind is taken as data.
    pub fn all_of(holder: &Value) -> Vec<Part> {
        holder["parts"].as_array().or(holder["content"].as_array()).into_iter().flatten().map(Part::read).collect()
    }

    pub(super) fn read(part: &Value) -> Part {
        let text = |names: &[&str]| {
            let found =
                [part, &part["file"]].into_iter().flat_map(|it| names.iter().filter_map(|name| it[name].as_str()));
            found.into_iter().find(|text| !text.is_empty()).map(str::to_owned)
        };
        let content = (part["text"].as_str().map(|text| Content::Text(text.to_owned())))
            .or_else(|| text(&["raw", "bytes", "fileWithBytes"]).map(Content::Raw))
            .or_else(|| text(&["url", "uri", "fileWithUri"]).map(Content::Url))
            .unwrap_or_else(|| Content::Data(part.get("data").unwrap_or(part).clone()));
        Part { content, filename: text(&["filename", "name"]), media_type: text(&["mediaType", "mimeType"]) }
    }

    pub fn spell(self, dialect: Dialect) -> Value {
        let is_old = dialect.version == Version::V0_3;
        let (bytes, url) = if dialect.has_kinds() { ("bytes", "uri") } else { ("fileWithBytes", "fileWithUri") };
        let (kind, mut part) = match self.content {
            Content::Text(text) => ("text", json!({"text": text})),
            Content::Data(data) if !is_old => ("data", json!({"data": data})),
            Content::Data(data) => {
                // 0.3 takes only an object.
                let data = if data.is_object() { data } else { json!({"value": data}) };
                ("data", json!({"data": if dialect.has_kinds() { data } else { json!({"data": data}) }}))
            }
            Content::Raw(raw) => ("file", if is_old { json!({"file": {bytes: raw}}) } else { json!({"raw": raw}) }),
            Content::Url(at) => ("file", if is_old { json!({"file": {url: at}}) } else { json!({"url": at}) }),
        };
        let (about, names) = match is_old {
            true => (part.get_mut("file"), ["name", "mimeType"]),
            false => (Some(&mut part), ["filename", "mediaType"]),
        };
        let facts = names.into_iter().zip([self.filename, self.media_type]);
        let facts = facts.filter_map(|(name, value)| Some((name.to_owned(), Value::from(value?))));
        if let Some(about) = about.and_then(Value::as_object_mut) {
            about.extend(facts);
        }
        if dialect.has_kinds() {
            part["kind"] = kind.into();
        }
        part
    }

    /// What to write if it is saved. A URL is never fetched, and so has nothing.
    pub fn bytes(&self) -> Option<Result<Vec<u8>, base64::DecodeError>> {
        // Protobuf's JSON allows either alphabet, with or without padding.
        const LENIENT: GeneralPurposeConfig =
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let standard = |raw: &str| raw.replace('-', "+").replace('_', "/").replace(['\r', '\n'], "");
        match &self.content {
            Content::Text(text) => Some(Ok(text.clone().into_bytes())),
            Content::Data(data) => Some(Ok(format!("{data:#}\n").into_bytes())),
            Content::Raw(raw) => Some(GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT).decode(standard(raw))),
            Content::Url(_) => None,
        }
    }

    /// Its text, or what kind of thing it is.
    pub fn describe(&self) -> String {
        let extent = match &self.content {
            Content::Text(text) => return text.clone(),
            Content::Data(data) => return format!("{data:#}"),
            Content::Raw(raw) => size(raw.trim_end_matches('=').len() as u64 * 3 / 4),
            Content::Url(url) => url.clone(),
        };
        let facts = [self.filename.as_deref().or(Some("file")), self.media_type.as_deref(), Some(&extent)];
        format!("({})", facts.into_iter().flatten().collect::<Vec<&str>>().join(", "))
    }
}

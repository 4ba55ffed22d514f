//! The text, data and files that messages and artifacts are made of.

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::Dialect;
use crate::config::Version;
use crate::util::text::size;

/// The field of a part's metadata by which the official SDKs mark data that they wrapped for 0.3.
const WRAPPED: &str = "data_part_compat";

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

    /// The parts of a message or an artifact. A part of an unknown kind is read as data.
    pub fn all_of(holder: &Value) -> Vec<Part> {
        holder["parts"].as_array().or(holder["content"].as_array()).into_iter().flatten().map(Part::parse).collect()
    }

    /// A list of parts in another dialect, each with its metadata.
    pub(super) fn convert_all(parts: &Value, from: Dialect, to: Dialect) -> Value {
        let convert = |part: &Value| {
            let mut converted = Part::parse(part).unwrapped(from).into_json(to);
            for (name, value) in part["metadata"].as_object().into_iter().flatten() {
                if name != WRAPPED {
                    converted["metadata"][name] = value.clone();
                }
            }
            converted
        };
        parts.as_array().into_iter().flatten().map(convert).collect()
    }

    pub(super) fn parse(part: &Value) -> Part {
        let text = |names: &[&str]| {
            let found = [part, &part["file"]]
                .into_iter()
                .flat_map(|holder| names.iter().filter_map(|name| holder[name].as_str()));
            found.into_iter().find(|text| !text.is_empty()).map(str::to_owned)
        };
        let data = part.get("data").unwrap_or(part);
        let is_wrapped = part["metadata"][WRAPPED] == true;
        let data = if is_wrapped { data.get("value").unwrap_or(data) } else { data };
        let content = (part["text"].as_str().map(|text| Content::Text(text.to_owned())))
            .or_else(|| text(&["raw", "bytes"]).map(Content::Raw))
            .or_else(|| text(&["fileWithBytes"]).map(encoded_once).map(Content::Raw))
            .or_else(|| text(&["url", "uri", "fileWithUri"]).map(Content::Url))
            .unwrap_or_else(|| Content::Data(data.clone()));
        Part { content, filename: text(&["filename", "name"]), media_type: text(&["mediaType", "mimeType"]) }
    }

    /// Removes a dialect's wrapper around data, where only the dialect tells the wrapper from the data itself.
    pub fn unwrapped(mut self, dialect: Dialect) -> Part {
        if let Content::Data(data) = &mut self.content
            && dialect.is_old_rest()
            && let Some(inner) = data.get_mut("data")
        {
            *data = inner.take();
        }
        self
    }

    pub fn into_json(self, dialect: Dialect) -> Value {
        let is_old = dialect.version == Version::V0_3;
        let (bytes, url) = if dialect.has_kinds() { ("bytes", "uri") } else { ("fileWithBytes", "fileWithUri") };
        let (kind, mut part) = match self.content {
            Content::Text(text) => ("text", json!({"text": text})),
            Content::Data(data) if !is_old => ("data", json!({"data": data})),
            // 0.3 takes only an object.
            Content::Data(data) => match (dialect.has_kinds(), data.is_object()) {
                (true, true) => ("data", json!({"data": data})),
                (true, false) => ("data", json!({"data": {"value": data}, "metadata": {WRAPPED: true}})),
                (false, true) => ("data", json!({"data": {"data": data}})),
                (false, false) => ("data", json!({"data": {"data": {"value": data}}})),
            },
            Content::Raw(raw) => ("file", if is_old { json!({"file": {bytes: raw}}) } else { json!({"raw": raw}) }),
            Content::Url(at) => ("file", if is_old { json!({"file": {url: at}}) } else { json!({"url": at}) }),
        };
        let (holder, names) = if is_old {
            (part.get_mut("file"), ["name", "mimeType"])
        } else {
            (Some(&mut part), ["filename", "mediaType"])
        };
        let details = names.into_iter().zip([self.filename, self.media_type]);
        let details = details.filter_map(|(name, value)| Some((name.to_owned(), Value::from(value?))));
        if let Some(holder) = holder.and_then(Value::as_object_mut) {
            holder.extend(details);
        }
        if dialect.has_kinds() {
            part["kind"] = kind.into();
        }
        part
    }

    /// The bytes to write if the part is saved. A URL is never fetched, and so has no bytes.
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

    /// The extension for a file that holds this part.
    pub fn extension(&self) -> &'static str {
        let media_type = self.media_type.as_deref().unwrap_or_default().split(';').next().unwrap_or_default().trim();
        let known = if media_type.contains('*') { None } else { mime_guess::get_mime_extensions_str(media_type) };
        let known = known.unwrap_or_default().iter().copied();
        // The list of known extensions is in alphabetical order, and has some very obscure ones.
        let subtype = media_type.split(['/', '+']).nth(1).unwrap_or_default();
        let usual = ["bin", "txt", "mp4", "jpg", subtype, "md", "mp3", "js", "doc", "xls"];
        match self.content {
            Content::Text(_) => "txt",
            Content::Data(_) => "json",
            _ => known
                .min_by_key(|extension| usual.iter().take_while(|usual| *usual != extension).count())
                .unwrap_or("bin"),
        }
    }

    /// The part's text, or a description of its kind.
    pub fn describe(&self) -> String {
        let extent = match &self.content {
            Content::Text(text) => return text.clone(),
            Content::Data(data) => return format!("{data:#}"),
            Content::Raw(raw) => size(raw.trim_end_matches('=').len() as u64 * 3 / 4),
            Content::Url(url) => url.clone(),
        };
        let details = [self.filename.as_deref().or(Some("file")), self.media_type.as_deref(), Some(&extent)];
        format!("({})", details.into_iter().flatten().collect::<Vec<&str>>().join(", "))
    }
}

/// In 0.3's HTTP+JSON, the Python SDK encodes a file twice and the JavaScript SDK once. Hardly any
/// real file is one unbroken line of exact base64, so one that is counts as encoded twice.
fn encoded_once(raw: String) -> String {
    let inner = BASE64_STANDARD.decode(&raw).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    inner.filter(|inner| BASE64_STANDARD.decode(inner).is_ok()).unwrap_or(raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_old_rest_dialect_may_have_a_file_encoded_twice() {
        let bytes = |part: Value| Part::parse(&part).bytes().unwrap().unwrap();
        assert_eq!(bytes(json!({"file": {"fileWithBytes": "aGk="}})), b"hi");
        assert_eq!(bytes(json!({"file": {"fileWithBytes": "YUdrPQ=="}})), b"hi");
        assert_eq!(bytes(json!({"raw": "YUdrPQ=="})), b"aGk=");
    }

    #[test]
    fn a_file_gets_the_usual_extension_of_its_type() {
        for (media_type, extension) in [
            ("application/octet-stream", "bin"),
            ("text/plain; charset=utf-8", "txt"),
            ("text/html", "html"),
            ("image/jpeg", "jpg"),
            ("image/png", "png"),
            ("image/svg+xml", "svg"),
            ("audio/mpeg", "mp3"),
            ("image/*", "bin"),
            ("unheard/of", "bin"),
        ] {
            assert_eq!(Part::file(b"", None, Some(media_type.into())).extension(), extension);
        }
    }
}

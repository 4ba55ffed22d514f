//! A message as a user gives it: text, JSON and files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::net::MAX_FRAME_BYTES;
use crate::protocol::a2a::{Content, Part, message};
use crate::protocol::acp;
use crate::util::json::Object;

/// Base64 makes a file a third larger.
const MAX_FILE_BYTES: usize = MAX_FRAME_BYTES / 4 * 3;

/// Why no message can be built.
#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("the message is empty; give it some text, data or a file")]
    Empty,
    #[error("the id of a task or a context is empty; give one, or leave it out")]
    EmptyId,
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: std::io::Error },
    #[error("{path}: over the limit of 48 MiB for a file in a message; send its URL instead")]
    FileTooLarge { path: String },
}

/// The CLI fills this from its arguments, and the TUI from the form of a skill.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MessageBuilder {
    pub text: Option<String>,
    #[serde(deserialize_with = "single_item")]
    pub data: Vec<Value>,
    /// Paths and URLs.
    #[serde(rename = "file", deserialize_with = "single_item")]
    pub files: Vec<String>,
    pub task: Option<String>,
    pub context: Option<String>,
    /// One of an ACP server's agents.
    pub agent: Option<String>,
}

fn single_item<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    T::deserialize(from).map(|only| vec![only])
}

impl MessageBuilder {
    pub fn into_message(self) -> Result<Object, MessageError> {
        let given = self.text.filter(|text| !text.is_empty()).map(Content::Text).into_iter();
        let mut parts: Vec<Part> = given.chain(self.data.into_iter().map(Content::Data)).map(Part::new).collect();
        for file in &self.files {
            parts.push(attach(file)?);
        }
        if parts.is_empty() {
            return Err(MessageError::Empty);
        }
        if [&self.task, &self.context].into_iter().flatten().any(String::is_empty) {
            return Err(MessageError::EmptyId);
        }
        let mut message = message::new(parts, self.task.as_deref(), self.context.as_deref());
        message.extend(self.agent.map(|name| (acp::AGENT.to_owned(), name.into())));
        Ok(message)
    }
}

fn attach(place: &str) -> Result<Part, MessageError> {
    let url = if place.contains("://") { url::Url::parse(place).ok() } else { None };
    let path = Path::new(url.as_ref().map_or(place, |url| url.path()));
    let filename = path.file_name().map(|name| name.to_string_lossy().into_owned());
    let media_type = mime_guess::from_path(path).first_raw().map(str::to_owned);
    if url.is_some() {
        return Ok(Part { content: Content::Url(place.to_owned()), filename, media_type });
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| MessageError::Unreadable { path: place.into(), cause })? > MAX_FILE_BYTES {
        return Err(MessageError::FileTooLarge { path: place.into() });
    }
    Ok(Part::file(&bytes, filename, media_type.or(Some("application/octet-stream".into()))))
}

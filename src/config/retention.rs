//! The `[retention]` table: how old and how large the user's sessions may get.

use std::time::Duration;

use super::{ConfigLoader, Error, Section, read_text};
use crate::util::text::{DurationError, parse_duration, parse_size, size};

#[derive(Debug, thiserror::Error)]
enum InvalidAge {
    #[error(r#"`m` means minutes; write "180d" for six months, or "6min" for six minutes"#)]
    AmbiguousUnit,
    #[error(transparent)]
    Duration(#[from] DurationError),
}

/// With neither limit, nothing is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Option<Duration>,
    /// For all the sessions together.
    pub max_bytes: Option<u64>,
}

impl Retention {
    pub(super) fn from_section(mut section: Section<'_>) -> Result<Retention, Error> {
        let max_age = section.take_with("max_age", |value: toml::Value| parse_age(&text_of(value)))?;
        let max_bytes = section.take_with("max_size", |value: toml::Value| parse_size(&text_of(value)))?;
        section.finish()?;
        Ok(Retention { max_age, max_bytes })
    }

    pub fn has_limit(self) -> bool {
        self != Retention::default()
    }

    /// Completes "No session is …".
    pub fn describe(self) -> String {
        let age = self.max_age.map(|age| format!("older than {}", humantime::format_duration(age)));
        let bytes = self.max_bytes.map(|bytes| format!("over the total of {}", size(bytes)));
        Vec::from_iter(age.into_iter().chain(bytes)).join(" or ")
    }
}

/// Taking minutes for months would remove nearly every session.
fn parse_age(text: &str) -> Result<Duration, InvalidAge> {
    let age = parse_duration(text)?;
    if text.trim_end().ends_with('m') { Err(InvalidAge::AmbiguousUnit) } else { Ok(age) }
}

/// A number is read as a text with no unit, so that the error asks for one.
fn text_of(value: toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl ConfigLoader {
    /// The limits in the home's own file. They remove any project's sessions, so no file in `--config` can set them.
    ///
    /// Every hook asks for them, so a file that cannot have any is not parsed.
    pub fn retention(&self) -> Result<Retention, Error> {
        if !read_text(&self.home.config_file()).is_ok_and(|text| text.contains("retention")) {
            return Ok(Retention::default());
        }
        Ok(ConfigLoader { file: None, ..self.clone() }.load_user()?.retention)
    }
}

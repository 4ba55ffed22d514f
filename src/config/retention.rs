//! The `[retention]` table: how old and how large the user's sessions may get.

use std::time::Duration;

use super::{ConfigLoader, Error, Section, read_text};
use crate::util::text::{parse_size, size};

/// With neither limit, nothing is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Option<Duration>,
    /// For all the sessions together.
    pub max_bytes: Option<u64>,
}

impl Retention {
    pub(super) fn from_section(mut section: Section<'_>) -> Result<Retention, Error> {
        let max_age = section.duration("max_age")?;
        let max_bytes = section.take_with("max_size", |text: String| parse_size(&text))?;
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

impl ConfigLoader {
    /// The limits in the user's own file. Every hook asks for them, so a file that cannot have any is not parsed.
    pub fn retention(&self) -> Result<Retention, Error> {
        if !read_text(&self.user_file()).is_ok_and(|text| text.contains("retention")) {
            return Ok(Retention::default());
        }
        Ok(self.load_user()?.retention)
    }
}

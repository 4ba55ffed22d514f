//! Where agents keep their sessions, and what a list knows of one before it is read.

use std::path::PathBuf;

use jiff::Timestamp;

/// The user's home directory, and the variables that move an agent's files out of it.
#[derive(Clone, Debug)]
pub struct Places {
    pub home: PathBuf,
}

impl Places {
    /// Returns `None` if the user has no home directory.
    pub fn of_user() -> Option<Places> {
        directories::BaseDirs::new().map(|base| Places { home: base.home_dir().to_owned() })
    }

    /// The directory that a variable names, or else this path in the home directory.
    pub fn directory(&self, variable: &str, in_home: &str) -> PathBuf {
        let moved = std::env::var_os(variable).filter(|value| !value.is_empty());
        moved.map_or_else(|| self.home.join(in_home), PathBuf::from)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundSession {
    pub agent: &'static str,
    /// The id that the session has once it is opened.
    pub id: String,
    /// What [`open`](crate::import::open) takes. For a session in a database, this is `DATABASE/ID`.
    pub path: PathBuf,
    /// Together these two change whenever the session does, in any of its files.
    pub modified: Timestamp,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionHeading {
    pub started: Option<Timestamp>,
    /// The directory of the project.
    pub directory: String,
    /// The first thing that the user typed.
    pub first_prompt: String,
}

impl SessionHeading {
    /// Whether the first prompt has been found. A bare slash command stands in for it until then.
    pub fn has_prompt(&self) -> bool {
        !self.first_prompt.is_empty() && (!self.first_prompt.starts_with('/') || self.first_prompt.contains(' '))
    }
}

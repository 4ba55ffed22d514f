//! Where a peer was defined, which decides how far it is trusted.

use std::path::{Path, PathBuf};

pub const PROJECT_FILE_NAME: &str = "indoubt.toml";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The user's own config, or the file given with `--config`.
    User(PathBuf),
    /// A file that happened to be in the current directory. Its peers start only when chosen.
    Project(PathBuf),
    CommandLine,
}

impl Origin {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Origin::User(path) | Origin::Project(path) => Some(path),
            Origin::CommandLine => None,
        }
    }
}

//! Reads the user's config and the project's.

use std::path::{Path, PathBuf};

use super::project::{self, ProjectFile};
use super::rules::Record;
use super::{Config, Error, Home, Revision, RuleOverrides, file};
use crate::platform::FileVersion;

/// Where the config comes from. The files are read again for each action, so edits apply at once.
#[derive(Clone, Debug)]
pub struct ConfigLoader {
    pub home: Home,
    /// A file that replaces both the user's and the project's.
    pub file: Option<PathBuf>,
    /// The revision that the command line sets for every peer.
    pub revision: Option<Revision>,
}

impl ConfigLoader {
    pub fn user_file(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| self.home.config_file())
    }

    /// Changes whenever the user's file, the project's file or the trust in the project's file does.
    pub fn file_versions(&self) -> [Option<FileVersion>; 3] {
        let project = FileVersion::of(Path::new(project::FILE_NAME));
        [
            FileVersion::of(&self.user_file()),
            project,
            project.and_then(|_| project::TrustStore::new(&self.home).file_version()),
        ]
    }

    pub(super) fn load_user(&self) -> Result<Config, Error> {
        let user = self.user_file();
        if self.file.is_some() || user.exists() { file::read(&user) } else { Ok(Config::default()) }
    }

    /// The config to use when the real one is invalid. If that may have a rule to withhold something, everything is.
    pub fn fallback(&self) -> Config {
        let user = self.user_file();
        let may_withhold =
            (user.exists() && project::may_withhold(&user)) || (self.file.is_none() && ProjectFile::may_withhold());
        Config {
            defaults: RuleOverrides { record: may_withhold.then_some(Record::Hash), ..RuleOverrides::default() },
            ..Config::default()
        }
    }

    pub fn load(&self) -> Result<Config, Error> {
        let mut config = self.load_user()?;
        if self.file.is_none() {
            self.add_project(&mut config);
        }
        for rules in config.peers.iter_mut().map(|peer| &mut peer.rules).chain([&mut config.defaults]) {
            rules.revision = self.revision.or(rules.revision);
        }
        Ok(config)
    }
}

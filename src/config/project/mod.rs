//! The `indoubt.toml` of the current directory, which may be anyone's.
//!
//! A client starts its taps in whatever directory it works in. So until the user trusts the file,
//! it may only tighten the rules of a peer that the user has not called by name.

mod history;
mod preview;
mod store;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use super::origin::PROJECT_FILE_NAME as FILE_NAME;
use super::peer::limits::{self, Limits};
use super::{Config, ConfigLoader, Error, Origin, Peer, RuleOverrides, Target, file, read_text};
pub use history::LimitHistory;
pub use store::TrustStore;

/// The top-level keys that only the user's own config may set, whether the file is trusted or not.
const USER_KEYS: [&str; 5] = ["model", "mask", "otlp", "retention", "theme"];

/// The file as it was at one moment, so that what is shown, trusted and applied is the same text.
#[derive(Clone)]
pub struct ProjectFile {
    /// The file in its real directory. A link is not followed, since relative paths start beside the link.
    pub path: PathBuf,
    pub(super) text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Absent,
    Untrusted,
    Trusted,
    /// The file is left out because of `problem`. `may_withhold` is set if the file seems to ask for `record = "hash"`.
    Broken {
        problem: Error,
        may_withhold: bool,
    },
}

/// The facts that a user sees before trusting a file.
pub struct Review {
    pub file: ProjectFile,
    /// The file's settings, without credentials, comments or control characters.
    pub preview: String,
    pub is_trusted: bool,
    /// For each peer, the keys that apply to its taps only once the file is trusted.
    pub ignored: Vec<(String, Vec<&'static str>)>,
}

impl ProjectFile {
    pub fn path() -> Result<PathBuf, Error> {
        let directory = std::fs::canonicalize(".");
        Ok(directory
            .map_err(|error| Error::new(format!("cannot find the current directory: {error}")))?
            .join(FILE_NAME))
    }

    pub fn read() -> Result<Option<ProjectFile>, Error> {
        match std::fs::metadata(FILE_NAME) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // A checkout can hold a link to /dev/stdin, and reading that would swallow the client's requests.
            Ok(metadata) if !metadata.is_file() => {
                Err(Error::in_file(Path::new(FILE_NAME), "it is not a regular file"))
            }
            _ => Ok(Some(ProjectFile { text: read_text(Path::new(FILE_NAME))?, path: ProjectFile::path()? })),
        }
    }

    /// Whether a file that cannot be parsed may ask for `record = "hash"`.
    pub(super) fn may_withhold() -> bool {
        Path::new(FILE_NAME).is_file() && may_withhold(Path::new(FILE_NAME))
    }

    fn parse(&self, defaults: &RuleOverrides) -> Result<Config, Error> {
        file::parse(&self.text, Origin::Project(FILE_NAME.into()), defaults)
    }
}

impl ConfigLoader {
    /// Reads the project's file in order to trust it. A file with a mistake cannot be trusted.
    pub fn review_project(&self) -> Result<Review, Error> {
        if self.file.is_some() {
            return Err(Error::new(format!("--config replaces ./{FILE_NAME}, and needs no trust; leave it out")));
        }
        let Some(file) = ProjectFile::read()? else {
            return Err(Error::new(format!(
                "there is no {}; go to the project's directory",
                ProjectFile::path()?.display()
            )));
        };
        let user = self.load_user()?;
        let peers = file.parse(&user.defaults)?.peers;
        let ignored = peers.iter().filter(|peer| user.find(&peer.name).is_none()).filter_map(|peer| {
            let keys = limits::ignored_keys(peer, &user.defaults);
            (!keys.is_empty()).then(|| (peer.name.clone(), keys))
        });
        let is_trusted = TrustStore::new(&self.home).contains(&file);
        Ok(Review { preview: preview::render(&file.text), is_trusted, ignored: ignored.collect(), file })
    }

    /// Adds the project's peers. A mistake in its file must not cost the user their own config.
    pub(super) fn add_project(&self, config: &mut Config) {
        let read = ProjectFile::read()
            .and_then(|file| file.map(|file| file.parse(&config.defaults).map(|project| (file, project))).transpose());
        let (file, Config { peers, commands, .. }) = match read {
            Ok(Some(read)) => read,
            Ok(None) => return,
            Err(problem) => {
                config.warnings.push(format!("{problem}\n{FILE_NAME} is ignored until that is fixed."));
                config.project = Status::Broken { problem, may_withhold: ProjectFile::may_withhold() };
                return;
            }
        };
        config.project = if TrustStore::new(&self.home).contains(&file) { Status::Trusted } else { Status::Untrusted };
        // Only the class of a remote write tightens the rules.
        config.commands.remote_write.extend(commands.remote_write);
        if config.project == Status::Trusted {
            config.commands.remote_idempotent.extend(commands.remote_idempotent);
            config.commands.local.extend(commands.local);
        }
        let table: toml::Table = file.text.parse().unwrap_or_default();
        for key in USER_KEYS.into_iter().filter(|key| table.contains_key(*key)) {
            let user = self.user_file();
            config
                .warnings
                .push(format!("{FILE_NAME}: `{key}` is ignored, because only {} may set it", user.display()));
        }
        let (shadowed, added): (Vec<Peer>, Vec<Peer>) =
            peers.into_iter().partition(|peer| config.find(&peer.name).is_some());
        config.peers.extend(added);
        for peer in shadowed {
            config.warnings.push(format!(
                "{FILE_NAME}: its peer `{}` is ignored, because {} has one of that name",
                peer.name,
                self.user_file().display()
            ));
        }
    }
}

impl Config {
    /// The peer of this name, unless it is from a project's file that the user has not trusted.
    pub fn find_trusted(&self, name: &str) -> Option<&Peer> {
        self.find(name).filter(|peer| self.is_trusted(peer))
    }

    /// A peer that the user has not called by name, with whatever an untrusted file tightens for that name.
    pub fn unnamed(&self, name: &str, target: Target) -> Peer {
        let limits = match (self.find(name), &self.project) {
            (Some(peer), _) if !self.is_trusted(peer) => Limits::of(Arc::new(peer.clone()), &self.defaults),
            (None, Status::Broken { problem, may_withhold }) => Limits::of_broken_file(problem, *may_withhold),
            _ => Limits::default(),
        };
        Peer { limits, ..self.standalone(Some(name.to_owned()), target) }
    }

    /// For each peer of an untrusted file, what taps of its name ignore.
    pub fn ignored_by_taps(&self) -> Vec<String> {
        let untrusted = self.peers.iter().filter(|peer| !self.is_trusted(peer));
        untrusted.filter_map(|peer| limits::notice(&peer.name, &limits::ignored_keys(peer, &self.defaults))).collect()
    }

    fn is_trusted(&self, peer: &Peer) -> bool {
        self.project == Status::Trusted || !matches!(peer.origin, Origin::Project(_))
    }
}

/// Whether a file that cannot be parsed may have a rule that keeps content out of recordings.
pub(super) fn may_withhold(file: &Path) -> bool {
    read_text(file).map_or(true, |text| text.contains("record") || text.contains("hash"))
}

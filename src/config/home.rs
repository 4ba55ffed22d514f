//! Where indoubt keeps its files.

use std::path::{Path, PathBuf};

use super::Error;

#[derive(Clone, Debug)]
pub struct Home {
    config: PathBuf,
    data: PathBuf,
    /// A home that the user named keeps everything inside it, tokens included.
    pub has_keyring: bool,
}

impl Home {
    /// `INDOUBT_HOME`, or else the platform's directories.
    pub fn find() -> Result<Home, Error> {
        if let Some(home) = std::env::var_os("INDOUBT_HOME").filter(|home| !home.is_empty()) {
            return Ok(Home::at(Path::new(&home)));
        }
        let dirs = directories::ProjectDirs::from("", "", "indoubt")
            .ok_or_else(|| Error::new("cannot find your home directory; set INDOUBT_HOME to a directory to use"))?;
        Ok(Home { config: dirs.config_dir().to_owned(), data: dirs.data_dir().to_owned(), has_keyring: true })
    }

    pub fn at(directory: &Path) -> Home {
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        Home { config: directory.clone(), data: directory, has_keyring: false }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn themes(&self) -> PathBuf {
        self.config.join("themes")
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    /// The directory, if the user named one in place of the platform's.
    pub fn named_directory(&self) -> Option<&Path> {
        (!self.has_keyring).then_some(&self.data)
    }

    pub fn sessions(&self) -> PathBuf {
        self.data.join("sessions")
    }

    /// The done-markers of the sessions that have been pruned.
    pub fn markers(&self) -> PathBuf {
        self.data.join("markers")
    }

    pub fn logins(&self) -> PathBuf {
        self.data.join("logins")
    }
}

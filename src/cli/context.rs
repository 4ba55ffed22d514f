//! The context that every command is given.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::answers::{AnswerArgs, ScriptedAnswers};
use super::output::{self, Output};
use crate::config::{Config, Home};
use crate::runtime::Runtime;
use crate::session::{Session, Store};

/// The runtime and the output of one command.
pub struct Context {
    pub runtime: Runtime,
    pub out: Output,
    pub answers: OnceCell<ScriptedAnswers>,
}

impl Context {
    /// Loads the config, and prints its warnings.
    pub fn config(&self) -> Result<Config> {
        let config = self.runtime.loader.load()?;
        for warning in config.warnings.iter() {
            output::warn(warning);
        }
        Ok(config)
    }

    /// The sessions in these files, or all of the user's own if none is named.
    pub fn sessions(&self, files: &[PathBuf]) -> Result<Vec<Session>> {
        if files.is_empty() {
            return Ok(self.runtime.store.load_all(|error| output::warn(&error.to_string()))?);
        }
        files.iter().map(|file| Ok(Session::load(&self.locate(file)?)?)).collect()
    }

    pub fn locate(&self, file: &Path) -> Result<PathBuf> {
        locate(|| Ok(self.runtime.loader.home.clone()), file)
    }

    /// Makes the command's calls wait for answers to their questions, if flags or a terminal can give them.
    pub fn expect_questions(&self, args: AnswerArgs) -> Result<()> {
        let answers = ScriptedAnswers::new(args)?;
        self.runtime.is_attended.set(answers.has_any() || output::has_terminal());
        _ = self.answers.set(answers);
        Ok(())
    }
}

/// Reads a FILE argument: the file of that name, or else the session whose id has that prefix.
pub fn locate(home: impl FnOnce() -> Result<Home>, file: &Path) -> Result<PathBuf> {
    let name = file.to_string_lossy();
    if file.exists() || name.contains('/') || matches!(&*name, "" | "-") {
        return Ok(file.to_owned());
    }
    let mut paths = Store { home: home()? }.paths()?;
    paths.retain(|path| path.file_name().is_some_and(|file_name| file_name.to_string_lossy().starts_with(&*name)));
    match &paths[..] {
        [only] => Ok(only.clone()),
        [] if name.contains('.') => Ok(file.to_owned()),
        [] => bail!("there is no file `{name}`, and no session's id starts so; `indoubt sessions` lists them"),
        several => bail!("`{name}` fits {} sessions; give more of the id", several.len()),
    }
}

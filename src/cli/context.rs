//! The context that every command is given.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::answers::{AnswerArgs, ScriptedAnswers};
use super::inputs::locate;
use super::output::{self, Output};
use crate::config::Config;
use crate::runtime::Runtime;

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

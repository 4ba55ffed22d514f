//! Turns FILE arguments and `--agents` into the sessions that a command reads.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;

use super::exit::Exit;
use super::output;
use crate::config::Home;
use crate::journal;
use crate::session::{Filter, Session, Store, Timeline, agent_sessions};
use crate::util::parallel;

#[derive(Args)]
pub struct InputArgs {
    /// Recordings, agents' sessions, other tools' traces, directories of those, or unique prefixes of sessions' ids
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Read the sessions of Claude Code, Codex, Gemini CLI and opencode on this machine
    #[arg(long)]
    pub agents: bool,
}

/// The files that a command reads. One that cannot be read does not stop the others.
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    /// The paths that the user gave one by one.
    named: HashSet<PathBuf>,
    /// A file was left out that the user named, or that may well be readable another time.
    is_partial: bool,
}

impl Inputs {
    pub fn new(home: &Home, args: &InputArgs) -> Result<Inputs> {
        let mut inputs = Inputs { paths: Vec::new(), named: HashSet::new(), is_partial: false };
        for file in &args.files {
            let path = locate(|| Ok(home.clone()), file)?;
            match agent_sessions::contents_of(&path, &mut |error| output::warn(&error.summary())) {
                Some(paths) if paths.is_empty() => bail!("{} holds no recording, session or trace", path.display()),
                Some(paths) => inputs.paths.extend(paths),
                None => {
                    inputs.named.insert(path.clone());
                    inputs.paths.push(path);
                }
            }
        }
        if args.agents {
            let found = agent_sessions::find(|error| output::warn(&error.to_string()));
            inputs.paths.extend(found.into_iter().map(|session| session.path));
        }
        Ok(inputs)
    }

    /// Reports a file that cannot be read, and returns its error if it is all that the user asked for.
    pub fn skip(&mut self, path: &Path, error: journal::Error) -> Result<(), journal::Error> {
        let is_named = self.named.contains(path);
        match &error {
            _ if is_named && self.paths.len() == 1 => return Err(error),
            journal::Error::Empty(_) => {}
            // A directory holds all kinds of JSON.
            journal::Error::Unknown(_)
                if !is_named && path.extension().is_some_and(|extension| extension == "json") => {}
            _ => {
                self.is_partial |= is_named || error.leaves_out_a_session();
                output::warn(&format!("{} It is left out.", error.summary().trim_end_matches('.').to_owned() + "."));
            }
        }
        Ok(())
    }

    /// The exit code of a command that has otherwise ended so.
    pub fn exit(&self, exit: Exit) -> Exit {
        if self.is_partial { Exit::Usage } else { exit }
    }

    /// The calls in the files, or in all the user's own sessions if the command names none. Of those sessions' calls, it
    /// may leave out any that does not match the filter.
    pub fn timeline(&mut self, store: &Store, args: &InputArgs, filter: &Filter) -> Result<Timeline> {
        if args.files.is_empty() && !args.agents {
            let sessions = store.load_matching(filter, |error| {
                self.is_partial |= error.leaves_out_a_session();
                output::warn(&error.to_string());
            })?;
            for session in &sessions {
                output::warn_of_damage(session);
            }
            return Ok(Timeline::new(sessions));
        }
        let mut sessions = Vec::new();
        for (path, loaded) in
            self.paths.clone().iter().zip(parallel::map("Reading files", &self.paths, |path| Session::load(path)))
        {
            match loaded {
                Ok(session) => {
                    output::warn_of_damage(&session);
                    sessions.push(session);
                }
                Err(error) => self.skip(path, error)?,
            }
        }
        let evidence = store.evidence_for(&Vec::from_iter(&sessions));
        Ok(Timeline::with_evidence(sessions, &evidence))
    }

    pub fn is_named(&self, path: &Path) -> bool {
        self.named.contains(path)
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
    if paths.is_empty() {
        let mut found = agent_sessions::find(drop);
        found.retain(|session| session.id.starts_with(&*name));
        // A session that was resumed in another directory has a file in each, and the latest has the most.
        let latest = found.last().filter(|latest| found.iter().all(|other| other.id == latest.id));
        paths = latest.map_or(&found[..], std::slice::from_ref).iter().map(|session| session.path.clone()).collect();
    }
    match &paths[..] {
        [only] => Ok(only.clone()),
        [] if name.contains('.') => Ok(file.to_owned()),
        [] => bail!(
            "there is no file `{name}`, and no session's id starts so; `indoubt sessions` lists them, and with \
             `--agents` those of your agents"
        ),
        several => bail!("`{name}` fits {} sessions; give more of the id", several.len()),
    }
}

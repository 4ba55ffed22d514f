//! Recognises a tap in a command line.

use std::path::Path;

use super::RemoteTap;

/// How many shells within one another are searched for a tap.
const MAX_SCRIPT_DEPTH: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tap {
    /// The words from the program up to and including `--`, or the whole command for a remote server.
    pub words: Vec<String>,
    pub remote: Option<RemoteTap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TapKind {
    Plain,
    Guard,
}

impl Tap {
    /// Finds a tap at the start of a command, which `wrap` or a person wrote.
    pub fn parse(command: &[String]) -> Option<Tap> {
        if !runs_subcommand(command, "tap") {
            return None;
        }
        match command.iter().position(|word| word == "--") {
            Some(end) => (end + 1 < command.len()).then(|| Tap { words: command[..=end].to_vec(), remote: None }),
            None => Some(Tap { words: command.to_vec(), remote: Some(RemoteTap::parse(command)?) }),
        }
    }

    /// Finds a tap anywhere in a command, as after `env`, `npx` or `sh -c`.
    pub(super) fn find_within(command: &[String]) -> Option<TapKind> {
        find_within(command, MAX_SCRIPT_DEPTH)
    }

    pub fn kind(&self) -> TapKind {
        if self.is_guard() { TapKind::Guard } else { TapKind::Plain }
    }

    /// Where its options end.
    fn options_end(&self) -> usize {
        self.words.len() - usize::from(self.remote.is_none())
    }

    pub fn is_guard(&self) -> bool {
        self.words.iter().any(|word| word == "--guard")
    }

    /// The value of its `--approve`.
    pub fn approve(&self) -> Option<&str> {
        approve_option(&self.words)
    }

    /// The same tap without the `--client-timeout` that `wrap` writes: in milliseconds, and after the user's own options.
    pub fn without_found_timeout(&self) -> Tap {
        let mut tap = self.clone();
        let is_own = |word: &String| ["--guard", "--approve", "--home", "--config"].contains(&word.as_str());
        // A remote server's tap has it before the options that `wrap` replaces, and any other has it last.
        let before_own = self.words.iter().position(is_own).filter(|_| self.remote.is_some());
        let end = before_own.unwrap_or(self.options_end());
        if let [.., option, value] = &self.words[..end]
            && option == "--client-timeout"
            && value.strip_suffix("ms").is_some_and(|millis| millis.parse::<u64>().is_ok())
        {
            tap.words.drain(end - 2..end);
        }
        tap
    }

    /// The tap's options, without `--guard` and without those in `dropped`, each of which takes a value.
    pub fn options_without(&self, dropped: &[&str]) -> Vec<String> {
        let mut options = self.words[1..self.options_end()].to_vec();
        if let Some(index) = subcommand(&options) {
            options.remove(index);
        }
        let mut options = options.into_iter();
        let mut kept = Vec::new();
        while let Some(word) = options.next() {
            if dropped.contains(&word.as_str()) {
                options.next();
            } else if word != "--guard" && !word.split_once('=').is_some_and(|(name, _)| dropped.contains(&name)) {
                kept.push(word);
            }
        }
        kept
    }
}

fn find_within(command: &[String], depth: usize) -> Option<TapKind> {
    (0..command.len()).find_map(|at| {
        let is_target = |word: &String| word == "--" || word.starts_with("--to");
        if runs_subcommand(&command[at..], "tap") && command[at..].iter().any(is_target) {
            return Some(Tap::parse(&command[at..]).map_or(TapKind::Plain, |tap| tap.kind()));
        }
        let script = &command[at];
        if depth == 0 || !script.contains(" tap ") {
            return None;
        }
        let words = shlex::split(&script.replace([';', '&', '(', ')'], " "))?;
        let kind = find_within(&words, depth - 1)?;
        // A script with a branch may start the server without its guard.
        let has_branch = words.iter().any(|word| word.contains('|') || ["if", "case"].contains(&word.as_str()));
        Some(if has_branch { TapKind::Plain } else { kind })
    })
}

/// Whether a command runs this subcommand of indoubt.
pub fn runs_subcommand(command: &[String], name: &str) -> bool {
    let Some((program, options)) = command.split_first() else { return false };
    let program = Path::new(program);
    let is_indoubt = |program: &Path| {
        program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("indoubt"))
            || std::env::current_exe().is_ok_and(|running| running == program)
    };
    let is_ours = || is_indoubt(program) || program.canonicalize().is_ok_and(|linked| is_indoubt(&linked));
    subcommand(options).is_some_and(|at| options[at] == name) && is_ours()
}

pub(super) fn approve_option(words: &[String]) -> Option<&str> {
    let apart = words.iter().skip_while(|word| *word != "--approve").nth(1).map(String::as_str);
    apart.or_else(|| words.iter().find_map(|word| word.strip_prefix("--approve=")))
}

/// Where the subcommand is, after any global options.
fn subcommand(words: &[String]) -> Option<usize> {
    let is_value = |at: usize| at > 0 && ["--config", "--home", "--theme"].contains(&words[at - 1].as_str());
    (0..words.len()).find(|at| !words[*at].starts_with('-') && !is_value(*at))
}

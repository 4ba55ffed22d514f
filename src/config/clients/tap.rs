//! Recognises a tap at the start of a command line.

use std::path::Path;

/// The words from the program up to and including `--`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tap {
    pub words: Vec<String>,
}

impl Tap {
    /// Finds a tap that `wrap` wrote, or that a person did.
    pub fn parse(command: &[String]) -> Option<Tap> {
        let end = command.iter().position(|word| word == "--").filter(|end| end + 1 < command.len())?;
        runs_subcommand(&command[..end], "tap").then(|| Tap { words: command[..=end].to_vec() })
    }

    pub fn is_guard(&self) -> bool {
        self.words.iter().any(|word| word == "--guard")
    }

    /// The value of its `--approve`.
    pub fn approve(&self) -> Option<&str> {
        approve_option(&self.words)
    }

    /// The same tap without the `--client-timeout` that `wrap` writes: the last option, in milliseconds.
    pub fn without_found_timeout(&self) -> Tap {
        let mut words = self.words.clone();
        if let [.., option, value, _] = &self.words[..]
            && option == "--client-timeout"
            && value.strip_suffix("ms").is_some_and(|millis| millis.parse::<u64>().is_ok())
        {
            words.drain(words.len() - 3..words.len() - 1);
        }
        Tap { words }
    }

    /// The tap's options, without `--guard` and without those in `dropped`, each of which takes a value.
    pub fn options_without(&self, dropped: &[&str]) -> Vec<String> {
        let mut options = self.words[1..self.words.len() - 1].to_vec();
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

/// Whether a command runs this subcommand of indoubt.
pub(super) fn runs_subcommand(command: &[String], name: &str) -> bool {
    let Some((program, options)) = command.split_first() else { return false };
    let program = Path::new(program);
    let is_ours = || {
        program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("indoubt"))
            || std::env::current_exe().is_ok_and(|running| running == program)
    };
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

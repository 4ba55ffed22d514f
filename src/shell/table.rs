//! Gives a simple command its class, by the first pattern that fits.
//!
//! A pattern is a program and then words. Each word may have alternatives (`create|close`) and wildcards (`get-*`).
//! A plain word has to be the command's next operand. A word that starts with `-` has to be among its options. A word
//! that starts with `~` has to be somewhere in its arguments or its input, in any case. With `^` it has to be
//! there as a keyword of SQL. A word that starts with `=` has to be any of its operands, and with `<` the source of a copy.

use std::sync::OnceLock;

use serde::Serialize;
use wildmatch::WildMatch;

use super::known;
use super::syntax::SimpleCommand;
use crate::engine::CommandClass;

/// A subcommand is looked for among this many arguments.
const MAX_LEADING_WORDS: usize = 32;

type Loader = Box<dyn Fn() -> UserCommands + Send + Sync>;
static LOADER: OnceLock<Loader> = OnceLock::new();
static USER_COMMANDS: OnceLock<UserCommands> = OnceLock::new();

/// The user's own patterns, which come before the built-in ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct UserCommands {
    pub remote_write: Vec<String>,
    pub remote_idempotent: Vec<String>,
    pub local: Vec<String>,
}

/// Sets where the user's patterns come from, for the rest of this process. They are loaded when first needed.
pub fn set_user_commands(load: impl Fn() -> UserCommands + Send + Sync + 'static) {
    _ = LOADER.set(Box::new(load));
}

pub fn user_commands() -> &'static UserCommands {
    USER_COMMANDS.get_or_init(|| LOADER.get().map(|load| load()).unwrap_or_default())
}

impl UserCommands {
    pub(super) fn class_of(&self, command: &SimpleCommand) -> Option<CommandClass> {
        let rows = [
            (&self.remote_write, CommandClass::RemoteWrite),
            (&self.remote_idempotent, CommandClass::RemoteIdempotent),
            (&self.local, CommandClass::Local),
        ];
        let fits_any = |patterns: &[String]| patterns.iter().any(|pattern| fits(pattern, command));
        rows.into_iter().find(|(patterns, _)| fits_any(patterns)).map(|(_, class)| class)
    }
}

/// `of_request` is the class of the HTTP request that the command makes, if it is an HTTP client.
pub fn class_of(command: &SimpleCommand, of_request: Option<CommandClass>) -> CommandClass {
    let built_in = || known::COMMANDS.iter().find(|(_, pattern)| fits(pattern, command)).map(|(class, _)| *class);
    match user_commands().class_of(command).or(of_request).or_else(built_in) {
        Some(_) if is_trial(command) => CommandClass::Local,
        Some(class) => class,
        None if command.arguments() == ["--version"] => CommandClass::Local,
        None => CommandClass::Unclassified,
    }
}

/// Whether a command only prints its help, or what it would do.
fn is_trial(command: &SimpleCommand) -> bool {
    let is_trial_option = |word: &String| known::TRIAL_OPTIONS.contains(&word.as_str());
    command.arguments().iter().any(is_trial_option) || command.arguments() == ["--version"]
}

/// Whether a command takes no time to speak of.
pub fn is_instant(command: &SimpleCommand) -> bool {
    fits(known::INSTANT, command)
}

/// Whether an option is known to take no value.
pub fn is_flag(command: &SimpleCommand, option: &str) -> bool {
    known::FLAGS.iter().any(|(pattern, flags)| is_match(flags, option) && fits(pattern, command))
}

pub fn operator_command(command: &SimpleCommand) -> Option<&'static str> {
    let program = command.program();
    // The shell would expand `$(which indoubt)` or `$INDOUBT`.
    let may_expand_to_it = program.starts_with(['$', '`']) && program.to_ascii_lowercase().contains("indoubt");
    let is_indoubt = (may_expand_to_it || program.rsplit('/').next() == Some("indoubt")) && !is_trial(command);
    let is_given = |name: &&str| has_operands(program, &[name], leading_words(command), false);
    known::OPERATOR_COMMANDS.into_iter().filter(|_| is_indoubt).find(is_given)
}

fn fits(pattern: &str, command: &SimpleCommand) -> bool {
    let mut tokens = pattern.split_whitespace();
    let names_program = |token: &str| {
        let program = command.program();
        is_match(token, program)
            || program.strip_prefix("./").is_some_and(|name| name.contains('.') && is_match(token, name))
    };
    if !tokens.next().is_some_and(names_program) {
        return false;
    }
    let (conditions, operands): (Vec<&str>, Vec<&str>) =
        tokens.partition(|token| token.starts_with(['-', '~', '^', '=', '<']));
    let holds = |condition: &&str| match condition.split_at(1) {
        ("~", words) => texts_of(command).any(|text| mentions(text, words)),
        ("^", words) => texts_of(command).flat_map(|text| text.split(';')).any(|text| has_keyword(text, words)),
        ("=", token) => command.arguments().iter().any(|word| is_operand(token, word)),
        ("<", token) => is_source(token, command.arguments()),
        _ => command.arguments().iter().any(|word| is_match(condition, word.split('=').next().unwrap_or(word))),
    };
    has_operands(command.program(), &operands, leading_words(command), false) && conditions.iter().all(holds)
}

fn leading_words(command: &SimpleCommand) -> &[String] {
    &command.arguments()[..command.arguments().len().min(MAX_LEADING_WORDS)]
}

/// Whether the operands begin with these. A word that `follows_option` may be that option's value, and so no operand.
fn has_operands(program: &str, tokens: &[&str], words: &[String], follows_option: bool) -> bool {
    let Some((token, later_tokens)) = tokens.split_first() else { return true };
    let Some((word, later_words)) = words.split_first() else { return false };
    if word.starts_with(['-', '+']) {
        let is_in = |table: &[(&str, &str)]| {
            table.iter().any(|(programs, options)| is_match(programs, program) && is_match(options, word))
        };
        if is_in(known::OPTIONS_WITH_VALUE) {
            return has_operands(program, tokens, later_words.get(1..).unwrap_or_default(), false);
        }
        let may_have_value = word.starts_with('-') && !word.contains('=') && !is_in(known::LEADING_FLAGS);
        return has_operands(program, tokens, later_words, may_have_value);
    }
    (is_match(token, word) && has_operands(program, later_tokens, later_words, false))
        || (follows_option && has_operands(program, tokens, later_words, false))
}

fn is_operand(token: &str, word: &str) -> bool {
    !word.starts_with('-') && is_match(token, word)
}

/// Whether a destination comes straight after the last operand that matches. A variable may name a remote one.
fn is_source(token: &str, words: &[String]) -> bool {
    let next = words.iter().rposition(|word| is_operand(token, word)).and_then(|position| words.get(position + 1));
    next.is_some_and(|word| word == "-" || !word.starts_with(['-', '$']))
}

fn texts_of(command: &SimpleCommand) -> impl Iterator<Item = &String> {
    command.arguments().iter().chain(&command.input)
}

/// Whether an SQL statement has one of these words. Those in a `SHOW`, or in the strings of a `SELECT`, do not count.
fn has_keyword(statement: &str, alternatives: &str) -> bool {
    let statement = statement.strip_prefix("echo ").unwrap_or(statement);
    let statement = statement.trim_start_matches(|character: char| !character.is_alphabetic());
    match statement.split_whitespace().next().unwrap_or_default() {
        verb if verb.eq_ignore_ascii_case("show") => false,
        verb if verb.eq_ignore_ascii_case("select") => {
            statement.split('\'').step_by(2).any(|unquoted| mentions(unquoted, alternatives))
        }
        _ => mentions(statement, alternatives),
    }
}

fn mentions(text: &str, alternatives: &str) -> bool {
    let mut words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    words.any(|word| alternatives.split('|').any(|alternative| alternative.eq_ignore_ascii_case(word)))
}

fn is_match(token: &str, word: &str) -> bool {
    token
        .split('|')
        .any(|choice| if choice.contains('*') { WildMatch::new(choice).matches(word) } else { choice == word })
}

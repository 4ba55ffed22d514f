//! Commands in messages: quoted where a person may paste them, and left out where a model reads them.

use super::text::sanitize;

/// How an operator's command begins in a message.
const COMMAND_PREFIXES: [&str; 7] =
    ["`indoubt ", "`--against", "`--key", "`replay", "`resolve", "`retry --", "`verify`"];

/// One word of a shell command, which is safe to show and to paste.
pub fn quote(word: &str) -> String {
    let word = sanitize(word);
    let is_plain = |char: char| char.is_alphanumeric() || "-_=+@%:,./".contains(char);
    // Zsh expands a word that starts with `=`.
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) {
        return word.into_owned();
    }
    shlex::try_quote(&word).expect("visible text has no NUL").into_owned()
}

pub fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(quote).collect::<Vec<String>>().join(" ")
}

/// A peer's name or URL as an argument. A name that would be read as an option gives a placeholder.
pub fn peer(name: &str) -> String {
    if name.starts_with('-') && name != "-" { "PEER".into() } else { quote(name) }
}

/// An option with its value, which is joined to it where it would be read as another option.
pub fn option(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("{name}{separator}{}", quote(value))
}

/// A message without its advice to the operator. A model with a shell would run such a command, and
/// so overrule the very check that stopped it.
pub fn for_model(message: &str) -> String {
    let Some(command) = COMMAND_PREFIXES.iter().filter_map(|prefix| message.find(prefix)).min() else {
        return message.to_owned();
    };
    let clause = ["; ", ": ", ". ", "\n"].iter().filter_map(|end| message[..command].rfind(end)).max();
    match message[..clause.unwrap_or(0)].trim_end_matches('.') {
        "" => "The user has to see to this.".into(),
        facts => format!("{facts}. The user has to see to that."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_is_one_word() {
        for word in ["shop", "x; touch y", "$(id)", "`id`", "it's", "a b", "", "*", "~", "!x", "=ls", "#"] {
            assert_eq!(shlex::split(&quote(word)).unwrap(), [word]);
        }
        assert_eq!(shlex::split(&quote("a\nb\0")).unwrap(), ["a␊b␀"]);
        assert_eq!([peer("--config=x"), option("--against", "-x y")], ["PEER", "--against='-x y'"]);
    }

    #[test]
    fn a_model_gets_the_facts_without_the_command() {
        let login = "Nothing was sent: it needs a login: run `indoubt login shop`.";
        assert_eq!(for_model(login), "Nothing was sent: it needs a login. The user has to see to that.");
        assert_eq!(for_model("Nothing was sent: the operator denied it."), "Nothing was sent: the operator denied it.");
    }
}

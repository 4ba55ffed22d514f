//! Decides which text a rule may copy as it is. An id, a time or a secret fits only one call, or must not be stored.

use super::arguments::words;
use crate::journal::placeholder;
use crate::secrets::mask;

/// The longest word, and the longest text, that is taken for wording.
const MAX_WORD_CHARS: usize = 15;
const MAX_WORDING_BYTES: usize = 60;
/// How much of the wording beside a value is kept.
const MAX_CONTEXT_WORDS: usize = 2;
const MAX_CONTEXT_BYTES: usize = 24;
/// A larger number among a read's arguments is not taken for a limit.
const MAX_LIMIT: u64 = 10_000;

/// The words of times, and those with which a mask or a placeholder begins.
const VARIABLE_WORDS: &str = "ago now today yesterday tomorrow am pm utc gmt mon tue wed thu fri sat sun monday tuesday \
    wednesday thursday friday saturday sunday jan feb mar apr may jun jul aug sep oct nov dec january february march \
    april june july august september october november december secret masked withheld";
const ID_NAMES: [&str; 9] = ["id", "uuid", "guid", "sha", "hash", "cursor", "token", "number", "key"];

/// Whether text has a mask, or a placeholder for content that was not kept.
pub fn holds_secret(text: &str) -> bool {
    text.contains(mask::PREFIX) || text.contains(mask::EXPORTED) || placeholder::contains_placeholder(text)
}

pub fn is_id_name(name: &str) -> bool {
    words(name).iter().any(|word| ID_NAMES.contains(&word.as_str()))
}

/// Whether a member's name is data, as in an object that maps ids to items.
pub fn is_variable_key(key: &str) -> bool {
    let digits = digits(key);
    digits >= 2 || (digits == 1 && key.len() == 1) || key.len() > MAX_WORDING_BYTES || holds_secret(key)
}

/// Whether text that the operator gave as a read's argument has an id or a time in it.
pub fn is_variable_argument(name: &str, text: &str) -> bool {
    let is_limit = |word: &str| word.parse::<u64>().is_ok_and(|number| number <= MAX_LIMIT);
    let is_variable = |word: &str| digits(word) >= 4 && !is_limit(word);
    (is_id_name(name) && digits(text) > 0) || tokens(text).any(is_variable)
}

/// Whether text from a result is only a few ordinary words, such as a state or a label.
pub fn is_wording(text: &str) -> bool {
    text.len() <= MAX_WORDING_BYTES && !text.contains("  ") && tokens(text).all(is_wording_token)
}

/// The wording with which a text begins.
pub fn leading_wording(text: &str) -> &str {
    &text[..context_bytes(tokens(text))]
}

/// The wording with which a text ends.
pub fn trailing_wording(text: &str) -> &str {
    // The margin keeps a word that is cut here from being reached.
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(4 * MAX_CONTEXT_BYTES))..];
    &text[text.len() - context_bytes(tokens(end).collect::<Vec<&str>>().into_iter().rev())..]
}

fn context_bytes<'a>(tokens: impl Iterator<Item = &'a str>) -> usize {
    let (mut bytes, mut words, mut previous) = (0, 0, "");
    for token in tokens {
        words += usize::from(token.starts_with(is_in_word));
        // A run of spaces pads a column, whose width depends on the data.
        let is_padding = token == " " && previous == " ";
        if is_padding
            || !is_wording_token(token)
            || words > MAX_CONTEXT_WORDS
            || bytes + token.len() > MAX_CONTEXT_BYTES
        {
            break;
        }
        bytes += token.len();
        previous = token;
    }
    bytes
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_-.@/+".contains(character)
}

/// Splits text into words, and the single characters between them.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let end = text.find(|character| !is_in_word(character)).unwrap_or(text.len()).max(first.len_utf8());
        let token;
        (token, text) = text.split_at(end);
        Some(token)
    })
}

fn is_wording_token(token: &str) -> bool {
    if !token.starts_with(is_in_word) {
        // Braces would be read as part of a placeholder.
        return !token
            .contains(|character: char| "{}".contains(character) || (character.is_control() && character != '\t'));
    }
    let is_ordinary = |part: &str| {
        let is_mixed = part.chars().skip(1).any(char::is_uppercase) && part.chars().any(char::is_lowercase);
        let is_listed = VARIABLE_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(part));
        part.chars().all(char::is_alphabetic) && part.chars().count() <= MAX_WORD_CHARS && !is_mixed && !is_listed
    };
    token.trim_end_matches('.').split(['_', '-']).all(is_ordinary)
}

fn digits(text: &str) -> usize {
    text.chars().filter(char::is_ascii_digit).count()
}

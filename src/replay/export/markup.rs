//! Quotes text from a recording in Markdown, and leaves it no way to become markup, a link or a mention.

use std::io::Write;

use crate::util::json::Outline;
use crate::util::text::{plural, sanitize, sanitize_lines, truncate};

/// How much of a payload is quoted.
const MAX_QUOTED_BYTES: usize = 1_000;

pub(super) fn write_omitted(count: usize, shown: usize, noun: &str, to: &mut impl Write) -> std::io::Result<()> {
    match count.saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(to, "\n*Not shown: {}.*", plural(more, noun)),
    }
}

/// A sentence for the middle of a line. A word stays as it is only if it is not markup in any Markdown dialect.
pub(super) fn prose(text: &str) -> String {
    let is_plain = |word: &str| {
        let core =
            word.trim_start_matches(['(', '"', '\'']).trim_end_matches(['.', ',', ':', ';', ')', '"', '\'', '?', '%']);
        let is_measure = core.starts_with(|ch: char| ch.is_ascii_digit())
            && core.trim_end_matches(['m', 's']).chars().all(|ch| ch.is_ascii_digit() || ch == '.');
        let is_word = core.chars().all(|ch| ch.is_alphanumeric() || "-–·'…_=".contains(ch));
        is_measure || (is_word && !core.starts_with('_') && !core.ends_with('_') && !core.contains("=="))
    };
    let shown = sanitize(text);
    let words = shown.split_whitespace().map(|word| if is_plain(word) { word.to_owned() } else { code(word) });
    words.collect::<Vec<String>>().join(" ")
}

/// A code span. A bar would end a table's cell even there, so it becomes a broken bar (¦).
pub(super) fn code(text: &str) -> String {
    let text = truncate(text, 1_024).replace('|', "¦");
    let ticks = fence(&text, 1);
    let pad = if text.contains('`') || text.is_empty() { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// A payload as a code block, with JSON laid out.
pub(super) fn block(text: &str) -> String {
    let laid_out = Outline::new(text.to_owned()).map(|outline| outline.pretty());
    let (language, text) = laid_out.map_or_else(|plain| ("text", plain.text), |json| ("json", json));
    fenced(language, &text, MAX_QUOTED_BYTES)
}

/// A code block with the first `max_bytes` of a text.
pub(super) fn fenced(language: &str, text: &str, max_bytes: usize) -> String {
    let head = &text[..text.floor_char_boundary(max_bytes)];
    let shown = sanitize_lines(head);
    let cut = if head.len() < text.len() { "…" } else { "" };
    let ticks = fence(&shown, 3);
    format!("{ticks}{language}\n{shown}{cut}\n{ticks}")
}

/// More backticks than the text has in a row, so that it cannot close its own quotation.
fn fence(text: &str, min_len: usize) -> String {
    let longest = text.split(|ch| ch != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_len.max(longest + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(prose("It timed out (after 2.1s), runs 0–1."), "It timed out (after 2.1s), runs 0–1.");
        assert_eq!(prose("<b>x</b> [a](b) @all www.a.b _i_ a|b"), "`<b>x</b>` `[a](b)` `@all` `www.a.b` `_i_` `a¦b`");
        assert_eq!(prose("`x\n#\x1b"), "`` `x␊#␛ ``");
        assert_eq!(block("```\n# a"), "````text\n```\n# a\n````");
    }
}

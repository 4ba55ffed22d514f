//! A JSON document as a flat list of lines, for display.

use std::ops::Range;

use super::tokens::tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Open,
    Close,
    String,
    Number,
    /// `true`, `false` or `null`.
    Literal,
    /// `{}` or `[]`.
    Empty,
}

/// One line of a pretty-printed document, as ranges of the original text.
#[derive(Clone, Debug)]
pub struct Line {
    pub depth: u32,
    pub key: Range<u32>,
    pub value: Range<u32>,
    pub token: Token,
    pub has_comma: bool,
    /// For `Open`, the line of its `Close`, and the other way round.
    pub partner: u32,
}

/// A document laid out one field or item to a line.
///
/// The lines are cut from the text and not from a parsed value, so duplicate keys, lone surrogates and any depth of
/// nesting are shown as the peer sent them.
pub struct Outline {
    text: String,
    pub lines: Vec<Line>,
}

/// Text that is not JSON, or that would have too many lines. The caller gets it back to show as it is.
#[derive(Debug)]
pub struct NotLaidOut {
    pub text: String,
}

impl Outline {
    /// Indentation stops growing here, so that deep nesting cannot make the output quadratic.
    const MAX_INDENT: u32 = 24;
    /// A frame of small values would have a gigabyte of lines.
    const MAX_LINES: usize = 4_000_000;

    pub fn new(text: String) -> Result<Outline, NotLaidOut> {
        if u32::try_from(text.len()).is_err() || serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() {
            return Err(NotLaidOut { text });
        }
        let mut lines: Vec<Line> = Vec::new();
        let mut open: Vec<u32> = Vec::new();
        let mut key = 0..0;
        for value in tokens(&text) {
            let index = lines.len() as u32;
            let mut partner = 0;
            let token = match text.as_bytes()[value.start as usize] {
                b':' => {
                    key = lines.pop().map_or(0..0, |line| line.value);
                    continue;
                }
                b',' => {
                    if let Some(line) = lines.last_mut() {
                        line.has_comma = true;
                    }
                    continue;
                }
                b'}' | b']' => {
                    partner = open.pop().unwrap_or(0);
                    let opening = &mut lines[partner as usize];
                    if partner + 1 == index {
                        opening.token = Token::Empty;
                        continue;
                    }
                    opening.partner = index;
                    Token::Close
                }
                b'{' | b'[' => Token::Open,
                b'"' => Token::String,
                b't' | b'f' | b'n' => Token::Literal,
                _ => Token::Number,
            };
            let depth = open.len() as u32;
            let key = std::mem::take(&mut key);
            lines.push(Line { depth, key, value, token, has_comma: false, partner });
            if token == Token::Open {
                open.push(index);
            }
            if lines.len() > Outline::MAX_LINES {
                break;
            }
        }
        if lines.len() > Outline::MAX_LINES { Err(NotLaidOut { text }) } else { Ok(Outline { text, lines }) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn slice(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }

    pub fn key(&self, line: &Line) -> &str {
        self.slice(&line.key)
    }

    pub fn value(&self, line: &Line) -> &str {
        match (line.token, self.slice(&line.value)) {
            (Token::Empty, "{") => "{}",
            (Token::Empty, _) => "[]",
            (_, value) => value,
        }
    }

    pub fn indent(line: &Line) -> String {
        "  ".repeat(line.depth.min(Outline::MAX_INDENT) as usize)
    }

    pub fn pretty(&self) -> String {
        let lines = self.lines.iter().map(|line| {
            let colon = if line.key.is_empty() { "" } else { ": " };
            let comma = if line.has_comma { "," } else { "" };
            format!("{}{}{colon}{}{comma}", Outline::indent(line), self.key(line), self.value(line))
        });
        lines.collect::<Vec<String>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::json::compact;

    #[test]
    fn millions_of_values_are_not_laid_out() {
        let list = |lines: usize| format!("[{}0]", "0,".repeat(lines - 3));
        assert!(Outline::new(list(Outline::MAX_LINES)).is_ok());
        assert!(Outline::new(list(Outline::MAX_LINES + 1)).is_err_and(|plain| plain.text.ends_with("0]")));
    }

    #[test]
    fn an_outline_shows_what_was_sent() {
        let text = r#"{"z": [1.50, { }, "a\"\\"], "z":null, "é":"\ud800"}"#;
        let pretty =
            "{\n  \"z\": [\n    1.50,\n    {},\n    \"a\\\"\\\\\"\n  ],\n  \"z\": null,\n  \"é\": \"\\ud800\"\n}";
        assert_eq!(Outline::new(text.into()).unwrap().pretty(), pretty);
        assert_eq!(compact(pretty), text.replace(' ', ""));
    }

    #[test]
    fn deep_nesting_needs_no_stack() {
        let outline = Outline::new("[".repeat(100_000) + &"]".repeat(100_000)).unwrap();
        assert_eq!((outline.lines.len(), outline.lines[0].partner), (199_999, 199_998));
    }
}

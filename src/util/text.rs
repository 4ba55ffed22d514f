//! Turns bytes into text, formats text and numbers for people, and keeps untrusted text from controlling the terminal.

use std::borrow::Cow;
use std::io::{self, Read};
use std::str::Utf8Error;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Whether a terminal would act on this character, or reorder its neighbours because of it.
pub fn is_terminal_control(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}')
}

/// Makes control characters visible, line breaks included, so that the text is safe to draw.
pub fn sanitize(text: &str) -> Cow<'_, str> {
    if !text.contains(is_terminal_control) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for char in text.chars() {
        match char {
            // Unicode's "control pictures", such as ␛, are in the same order as the controls.
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(char))),
            '\x7f' => shown.push('␡'),
            control if is_terminal_control(control) => shown.extend(char.escape_unicode()),
            _ => shown.push(char),
        }
    }
    Cow::Owned(shown)
}

/// Makes text safe to print, and keeps its line breaks and indentation.
pub fn sanitize_lines(text: &str) -> String {
    let lines: Vec<String> = text.lines().map(|line| sanitize(&line.replace('\t', "    ")).into_owned()).collect();
    lines.join("\n")
}

/// Makes text safe to draw, and cuts it to at most `width` columns.
pub fn truncate(text: &str, width: usize) -> String {
    // Only the start can be shown, and the text may be megabytes long.
    let head = &text[..text.floor_char_boundary(width.saturating_mul(32))];
    let shown = sanitize(head);
    if head.len() == text.len() && shown.width() <= width {
        return shown.into_owned();
    }
    let mut used = 0;
    let fits = |grapheme: &&str| {
        used += grapheme.width();
        used < width
    };
    let ellipsis = (width > 0).then_some("…");
    shown.graphemes(true).take_while(fits).chain(ellipsis).collect()
}

/// Like [`truncate`], and padded to exactly `width` columns.
pub fn cell(text: &str, width: usize) -> String {
    let shown = truncate(text, width);
    let padding = width.saturating_sub(shown.width());
    shown + &" ".repeat(padding)
}

/// A short quotation from a peer, on one line.
pub fn excerpt(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(4096)];
    truncate(&head.split_whitespace().collect::<Vec<&str>>().join(" "), 160)
}

/// A duration in at most about three digits: `0.4ms`, `250ms`, `2.1s`, `41s`, `4m59s`, `2h`.
pub fn duration(span: Duration) -> String {
    let pair = |big: u64, unit: &str, small: u64, subunit: &str| match small {
        0 => format!("{big}{unit}"),
        _ => format!("{big}{unit}{small:02}{subunit}"),
    };
    let millis = span.as_millis();
    let seconds = span.as_secs();
    match millis {
        0 if span.is_zero() => "0s".into(),
        0 => format!("0.{}ms", (span.as_micros() / 100).max(1)),
        1..1_000 => format!("{millis}ms"),
        1_000..10_000 if span.subsec_millis() >= 100 => format!("{seconds}.{}s", span.subsec_millis() / 100),
        1_000..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => pair(seconds / 60, "m", seconds % 60, "s"),
        3_600_000..360_000_000 => pair(seconds / 3_600, "h", seconds / 60 % 60, "m"),
        _ => format!("{}d", seconds / 86_400),
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error("`{0}` is longer than the limit of 100 years")]
    TooLong(String),
    #[error("`{0}` is not a duration; write a number and a unit, such as 250ms, 30s or 2h")]
    Malformed(String),
}

/// Reads a duration such as `250ms`, `30s` or `2h`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    match humantime::parse_duration(text.trim()) {
        Ok(span) if span <= LONGEST => Ok(span),
        Ok(_) => Err(DurationError::TooLong(text.to_owned())),
        Err(_) => Err(DurationError::Malformed(text.to_owned())),
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a size; write a number and a unit, such as 500MB or 2GiB")]
pub struct SizeError(String);

/// Reads a size such as `500MB` or `2GiB`. A number alone is refused, since its unit is easily misjudged.
pub fn parse_size(text: &str) -> Result<u64, SizeError> {
    let parsed = text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| text.contains(char::is_alphabetic));
    parsed.map(|size| size.as_u64()).ok_or_else(|| SizeError(text.to_owned()))
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_024 => format!("{bytes} B"),
        1_024..1_048_576 => format!("{} KiB", bytes / 1_024),
        1_048_576..10_737_418_240 => format!("{} MiB", bytes / 1_048_576),
        _ => format!("{} GiB", bytes >> 30),
    }
}

pub fn plural(count: usize, noun: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{count} {noun}{ending}")
}

/// The candidate that `word` is most likely a typo of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = &word[..word.floor_char_boundary(128)];
    let similarity = |candidate: &&str| strsim::jaro_winkler(word, &candidate[..candidate.floor_char_boundary(128)]);
    candidates.into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

/// Editors on Windows put this character at the start of a file.
pub const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches(BYTE_ORDER_MARK)
}

/// Decodes UTF-8, without any byte order mark at its start.
pub fn decode(bytes: &[u8]) -> Result<&str, Utf8Error> {
    str::from_utf8(bytes).map(without_bom)
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over the limit of {}", size(*max_bytes))]
    TooLarge { max_bytes: u64 },
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotUtf8(#[from] Utf8Error),
}

/// Reads a source to its end, and [decodes](decode) it.
pub fn read_bounded(source: impl Read, max_bytes: u64) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    if source.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(ReadError::TooLarge { max_bytes });
    }
    Ok(decode(&bytes)?.to_owned())
}

/// Streams a source as UTF-8 without a byte order mark. A source that has the mark of UTF-16 is transcoded.
pub fn decoding_reader(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_gets_through() {
        assert_eq!(sanitize("a\x1b[2J\r\n\u{9b}\u{202e}\x7f"), "a␛[2J␍␊\\u{9b}\\u{202e}␡");
        assert_eq!(sanitize_lines("a\r\n\tb\rc"), "a\n    b␍c");
    }

    #[test]
    fn a_source_is_read_as_bounded_utf8() {
        assert_eq!(read_bounded("\u{feff}é".as_bytes(), 5).unwrap(), "é");
        assert!(matches!(read_bounded("\u{feff}é".as_bytes(), 4), Err(ReadError::TooLarge { .. })));
        assert!(matches!(read_bounded(&b"\xff"[..], 4), Err(ReadError::NotUtf8(_))));
    }

    #[test]
    fn wide_text_is_cut_by_columns() {
        assert_eq!(cell("日本語のツール", 6), "日本… ");
        assert_eq!(truncate("short", 5), "short");
        assert_eq!(truncate("longer", 0), "");
    }

    #[test]
    fn durations_stay_short() {
        let shown = [400, 250_000, 2_140_000, 3_000_000, 41_900_000, 299_000_000, 7_200_000_000];
        let shown = shown.map(|micros| duration(Duration::from_micros(micros)));
        assert_eq!(shown, ["0.4ms", "250ms", "2.1s", "3s", "41s", "4m59s", "2h"]);
    }
}

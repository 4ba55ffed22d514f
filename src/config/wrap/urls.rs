//! Which URLs may go on a command line, and how the others are shown.

use url::Url;

use crate::config::hide;
use crate::secrets::redact::HIDDEN;

/// The longest part of a path or a host that is taken for a name.
const MAX_NAME_BYTES: usize = 20;
/// The longest word in a path, and the longest segment that may have digits, as `v2` does.
const MAX_WORD_BYTES: usize = 12;
const MAX_VERSION_BYTES: usize = 4;

pub fn is_http(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn host(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host_str().map(str::to_owned)
}

/// Whether a URL is certain to hold no credential and no variable. Any doubt keeps it off the command line.
pub fn is_public(url: &str) -> bool {
    !url.contains(['$', '{', '?', '#', '@']) && shown(url).trim_end_matches('/') == url.trim_end_matches('/')
}

/// A URL without its credentials, and without any part that is more than a word.
pub fn shown(url: &str) -> String {
    let hidden = hide::url(url.split('#').next().unwrap_or_default());
    let (base, query) =
        hidden.split_once('?').map_or((&*hidden, String::new()), |(base, _)| (base, format!("?{HIDDEN}")));
    let (origin, path) = base.split_at(path_start(base));
    let origin: Vec<&str> = origin.split('.').map(shown_label).collect();
    let path: Vec<&str> = path.split('/').map(|segment| if is_plain(segment) { segment } else { HIDDEN }).collect();
    format!("{}{}{query}", origin.join("."), path.join("/"))
}

fn path_start(url: &str) -> usize {
    let authority = url.find("://").map_or(0, |at| at + 3);
    url[authority..].find('/').map_or(url.len(), |at| authority + at)
}

fn shown_label(label: &str) -> &str {
    let is_random = |run: &str| run.len() > MAX_NAME_BYTES && run.contains(|ch: char| ch.is_ascii_digit());
    if label.split(|ch: char| !ch.is_ascii_alphanumeric()).any(is_random) { HIDDEN } else { label }
}

fn is_plain(segment: &str) -> bool {
    let is_word = |word: &str| word.len() <= MAX_WORD_BYTES && word.bytes().all(|byte| byte.is_ascii_lowercase());
    segment.len() <= MAX_VERSION_BYTES
        || (segment.len() <= MAX_NAME_BYTES && segment.split(['-', '_', '.']).all(is_word))
}

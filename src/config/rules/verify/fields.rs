//! A rule's `where`: the texts that an item has to have, compared after normalising.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use serde_json_path::{JsonPath, ParseError};

use crate::config::rules::template;

/// The number of a list's item, or an HTML tag or character reference. A link in angle brackets is no tag.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^\s*[0-9]+[.)]\s|</?[a-zA-Z][a-zA-Z0-9]*(\s[^<>]*)?/?>|&#?[a-zA-Z0-9]{1,8};")
        .expect("a built-in pattern is valid")
});

/// A text's words in lower case. Servers convert Markdown, escape HTML and wrap lines, which leaves the words alone.
pub fn normalize(text: &str) -> String {
    // Some servers drop apostrophes.
    let bare = text.replace("&#39;", "").replace(['\'', '’'], "");
    let bare = MARKUP.replace_all(&bare, " ").to_lowercase();
    let words: Vec<&str> = bare.split(|ch: char| !ch.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { text.trim().to_owned() } else { words.join(" ") }
}

/// A path within an item.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldPath {
    pub written: String,
    path: JsonPath,
}

impl FieldPath {
    pub fn parse(written: String) -> Result<FieldPath, ParseError> {
        Ok(FieldPath { path: JsonPath::parse(&format!("$.{written}"))?, written })
    }

    fn text_in(&self, item: &Value) -> Option<String> {
        let nodes = self.path.query(item).all();
        (!nodes.is_empty()).then(|| normalize(&nodes.into_iter().flat_map(template::texts).collect::<String>()))
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Fields {
    /// Each field with its normalised text.
    pub wanted: Vec<(FieldPath, String)>,
    /// Whether a list in which no item has a field is an answer, and not a sign of a typo in the rule.
    pub may_be_lacking: bool,
}

impl Fields {
    pub fn matches(&self, item: &Value) -> bool {
        self.wanted.iter().all(|(field, text)| field.text_in(item).as_ref() == Some(text))
    }

    /// A field that none of these items has, if that suggests a typo.
    pub fn lacked_by_all(&self, items: &[&Value]) -> Option<&str> {
        if self.may_be_lacking || items.is_empty() {
            return None;
        }
        let is_lacking = |field: &&FieldPath| items.iter().all(|item| field.text_in(item).is_none());
        self.wanted.iter().map(|(field, _)| field).find(is_lacking).map(|field| field.written.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn markup_and_spacing_do_not_count_and_words_do() {
        assert_eq!(normalize("**It's**  <b>done</b>\r\n"), normalize("*It&#39;s* done"));
        assert_eq!(normalize("1. one\n2. two"), normalize("1. one\n1. two"));
        assert_ne!(normalize("pay 1.5"), normalize("pay 15"));
        assert_ne!(normalize("see <https://a.test/1>"), normalize("see <https://a.test/2>"));
        assert_ne!(normalize("👍"), normalize("👎"));
    }
}

//! Fuzzy search, for pickers and the Catalog.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Matcher, Utf32Str};

/// The positions of the names that match, the best first.
pub fn fuzzy(query: &str, names: &[String]) -> Vec<usize> {
    if query.trim().is_empty() {
        return (0..names.len()).collect();
    }
    let pattern = Pattern::new(query, CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy);
    let mut matcher = Matcher::default();
    matcher.config.prefer_prefix = true;
    let mut characters = Vec::new();
    let scores = names.iter().map(|name| pattern.score(Utf32Str::new(name, &mut characters), &mut matcher));
    let mut found: Vec<(usize, u32)> = scores.enumerate().filter_map(|(at, score)| Some((at, score?))).collect();
    found.sort_by_key(|(_, score)| std::cmp::Reverse(*score));
    found.into_iter().map(|(at, _)| at).collect()
}

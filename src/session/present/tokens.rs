//! Counts of tokens, for a person to read.

use crate::journal::TokenCounts;

/// A count in at most three digits: `840`, `12.4k`, `310k`, `1.2M`.
pub fn short_count(count: u64) -> String {
    let (unit, suffix) = match count {
        0..1_000 => return count.to_string(),
        1_000..1_000_000 => (1_000, "k"),
        1_000_000..1_000_000_000 => (1_000_000, "M"),
        _ => (1_000_000_000, "G"),
    };
    match (count / unit, count % unit / (unit / 10)) {
        (whole @ 100.., _) | (whole, 0) => format!("{whole}{suffix}"),
        (whole, tenths) => format!("{whole}.{tenths}{suffix}"),
    }
}

/// Such as `12.4k in, 96 out`.
pub fn describe_tokens(tokens: TokenCounts) -> String {
    format!("{} in, {} out", short_count(tokens.input), short_count(tokens.output))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_at_most_three_digits() {
        let counts = [999, 1_000, 12_490, 310_900, 1_250_000];
        assert_eq!(counts.map(short_count), ["999", "1k", "12.4k", "310k", "1.2M"]);
    }
}

//! Finds secrets in plain text: by their shape, or by the name that they are assigned to.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::Regex;

use super::known::MIN_BYTES;
use super::names::{self, Name, Sensitivity};
use super::triggers::Triggers;
use super::{Found, Level, mask, redact};

/// A pattern whose first group to match, or else whose whole match, is a secret.
struct Shape {
    name: &'static str,
    /// Every match has one of these in it. Most text has none, and so most processes never compile the pattern.
    triggers: &'static [&'static str],
    pattern: &'static str,
    regex: OnceLock<Regex>,
}

const fn shape(name: &'static str, triggers: &'static [&'static str], pattern: &'static str) -> Shape {
    Shape { name, triggers, pattern, regex: OnceLock::new() }
}

/// The pattern of a command, from its program up to one of its options.
macro_rules! option_of {
    ($program:literal, $option:literal) => {
        concat!(r"(?-u:\b)(?:", $program, r#")(?: (?:\\\n|"[^"\n]*"|'[^'\n]*'|[^\n|;&"'])*?)?[ \t](?:"#, $option, ")")
    };
}

/// The pattern of a shell's word, unless that is an option or begins with an expansion.
macro_rules! word {
    () => {
        r#"(?:"([^"$`](?:[^"\\]|\\.)*)"|'([^']+)'|([^\s"'`;|&<>$\\-][^\s"'`;|&<>)]*))"#
    };
}

/// The shape of a secret that a program takes as the value of an option.
macro_rules! option_shape {
    ($triggers:expr, $program:literal, $option:literal) => {
        shape("password", $triggers, concat!(option_of!($program, $option), word!()))
    };
}

static SHAPES: [Shape; 26] = [
    shape(
        "private_key",
        &["-----BEGIN"],
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
    ),
    shape("jwt", &["eyJ"], r"(?-u:\b)eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]{3,}[A-Za-z0-9_-]"),
    shape(
        "token",
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "k_live_", "k_test_", "whsec_", "GOCSPX-"],
        r"(?:gh[pousr]_|github_pat_|glpat-|[sr]k_(?:live|test)_|whsec_|GOCSPX-)[A-Za-z0-9_-]{10,}",
    ),
    shape(
        "token",
        &["sk-", "xox", "xapp-", "ya29.", "AIza"],
        r"(?-u:\b)(?:sk-|xox[a-z]-|xapp-|ya29\.|AIza)[A-Za-z0-9_-]{10,}",
    ),
    shape(
        "token",
        &["npm_", "hf_", "gsk_", "ntn_", "sbp_", "shpat_", "lin_api_", "dop_v1_", "xai-", "AKIA", "ASIA"],
        r"(?-u:\b)(?:(?:(?:npm|hf|gsk|ntn|sbp|shpat|lin_api|dop_v1)_|xai-)[A-Za-z0-9]{24,}|(?:AKIA|ASIA)[A-Z0-9]{16})",
    ),
    shape(
        "token",
        &["pypi-AgE", "sb_secret_", "sntrys_", "sntryu_", "ATATT3", "hvs.", "SG."],
        r"(?-u:\b)(?:pypi-AgE|sb_secret_|sntry[su]_|ATATT3|hvs\.|SG\.[A-Za-z0-9_-]{22}\.)[A-Za-z0-9+/=_-]{20,}",
    ),
    shape("token", &["bearer "], r"(?i-u:\bbearer) +([A-Za-z0-9._~+/-]{3,}[A-Za-z0-9_~+/-]=*)"),
    shape("password", &["@"], r#"://[^\s/:@"\[$]*:([^\s/"]+|[0-9]*[A-Za-z][^\s"@]*)@"#),
    shape("token", &["hooks.slack.com"], r"hooks\.slack\.com/services/([A-Za-z0-9/]+)"),
    shape(
        "password",
        &["-password ", "-token ", "-secret ", "-api-key "],
        r#"--(?:[a-z]+-)*(?:password|token|secret|api-key) +([^\s"'-][^\s"']*)"#,
    ),
    shape(
        "password",
        &["word>", "secret>", "token>", "key>"],
        r"(?i-u)<\w*(?:password|secret|accesstoken|api_?key)>([!-;=-~]+)</",
    ),
    shape(
        "password",
        &["value:"],
        r#"(?i)name: *["']?[a-z_]*(?:password|secret|token|api_?key)["']?\s+value: *["']?([^\s"']+)"#,
    ),
    shape("password", &["curl "], r#"(?-u:\b)curl [^\n|;]*?(?:-u|--user) +["']?[^\s:"']+:([^\s"']+)"#),
    shape("password", &["curl "], concat!(option_of!("curl", "-u *|--user +"), r#"["']?([^\s:"'$]+):(?:["'\s]|$)"#)),
    shape(
        "password",
        &["curl "],
        concat!(
            option_of!("curl", "-b *|--cookie +"),
            r#"(?:"[\w.-]+=([^"$\n][^"\n]*)"|'[\w.-]+=([^'\n]+)'|[\w.-]+=([^\s"';|&$]+))"#
        ),
    ),
    shape(
        "password",
        &[" -a ", " --auth"],
        concat!(option_of!("https?|xh", "-a +|--auth[ =]"), r#"["']?(?:[^\s:"']+:)?([^\s"'$:][^\s"':]*)(?:["'\s]|$)"#),
    ),
    option_shape!(&["secret set"], "gh secret set", "-b *|--body[ =]|<<< *"),
    option_shape!(&["secretsmanager"], "secretsmanager", "--secret-(?:string|binary)[ =]"),
    option_shape!(&["put-parameter", "secret set"], "ssm put-parameter|keyvault secret set", "--value[ =]"),
    option_shape!(&["create secret"], "create secret", r"--from-literal[ =][\w.-]+="),
    option_shape!(&["mysql", "mariadb"], "mysql(?:dump|admin)?|mariadb(?:-dump)?", "-p"),
    option_shape!(&["redis-cli", "valkey-cli"], "(?:redis|valkey)-cli", "-a +|--pass +"),
    option_shape!(&[" login -", "docker login", "podman login"], "(?:docker|podman|registry|az|oc) login", "-p *"),
    option_shape!(&["twine upload", "mongosh "], "twine upload|mongosh", "-p *"),
    shape("password", &["sshpass "], concat!("sshpass +-p *", word!())),
    shape(
        "password",
        &["secret set", "secret put", "-password-stdin", "--with-token"],
        concat!(
            r#"(?-u:\b)(?:echo|printf) +(?:-n +|["']?%s(?:\\n)?["']? +)?"#,
            word!(),
            r" *\|[^\n|;&]*(?:secret (?:set|put)|--password-stdin|--with-token)"
        ),
    ),
];

/// All triggers, each with the number of its shape. The triggers of names have none.
static TRIGGERS: LazyLock<Triggers<Option<usize>>> = LazyLock::new(|| {
    let of_shapes = SHAPES
        .iter()
        .enumerate()
        .flat_map(|(number, shape)| shape.triggers.iter().map(move |trigger| (*trigger, Some(number))));
    Triggers::new(of_shapes.chain(names::TRIGGERS.map(|word| (word, None))))
});

/// A name with the sign that assigns to it, and what may follow that.
static ASSIGNMENT: LazyLock<(Regex, Regex)> = LazyLock::new(|| {
    let head = compile(r#"^[A-Za-z][A-Za-z0-9_.-]*\\*["']?[ \t]*(?:=>|:=|[:=])[ \t]*"#);
    let value = compile(
        r#"^(?:"((?:[^"\\\n]|\\.)+)|\\+"([^"\\\n]+)|'([^'\n]+)|(?:(?i-u:bearer|basic|token|apikey|digest|negotiate|bot) +)?([^\s"'&,;]+))"#,
    );
    (head, value)
});
/// The group of an assignment's value that has no quotes around it.
const UNQUOTED: usize = 4;

static LONG_RUN: LazyLock<Regex> = LazyLock::new(|| compile("[A-Za-z0-9+]{32,}"));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in patterns are valid")
}

/// Whether anything in this text could be a secret's name or shape.
pub fn has_trigger(text: &str) -> bool {
    // This field names no secret, and a stream has it in every event.
    let is_progress_token = |start: usize| {
        let (before, rest) = text.as_bytes().split_at(start);
        before.ends_with(b"\"progress") && rest.starts_with(b"Token\":")
    };
    TRIGGERS.find(text).any(|(start, _)| !is_progress_token(start))
}

/// The secrets in a text, in no order. No one rule finds more than `limit`.
pub fn find(text: &str, level: &Level, limit: usize) -> Vec<Found> {
    let mut has_shape = [false; SHAPES.len()];
    let mut in_names = Vec::new();
    for (offset, shape) in TRIGGERS.find(text) {
        match shape {
            Some(number) => has_shape[number] = true,
            None => in_names.push(offset),
        }
    }
    let mut found = Vec::new();
    for (shape, _) in SHAPES.iter().zip(has_shape).filter(|(_, is_present)| *is_present) {
        let found_groups = shape.regex.get_or_init(|| compile(shape.pattern)).captures_iter(text);
        let ranges = found_groups.filter_map(|groups| groups.iter().skip(1).flatten().next().or(groups.get(0)));
        let ranges = ranges.map(|secret| secret.range());
        let is_secret = |range: &Range<usize>| {
            let value = &text[range.clone()];
            let is_chance = shape.name != "password" && (is_prose(value) || is_within_base64(text, range));
            !is_placeholder(value)
                && !is_port_mapping(value)
                && !is_chance
                && !follows_cursor_name(&text[..range.start])
        };
        found.extend(ranges.filter(is_secret).take(limit).map(|range| Found::content(range, shape.name)));
    }
    found.extend(match level {
        Level::Recording => assigned(text, heads_at(text, in_names), level, limit),
        // The user's own rules may name anything.
        Level::Export(_) => assigned(text, heads_at(text, 0..text.len()), level, limit),
    });
    found
}

/// Finds the secrets that only an export masks: the user's patterns, random-looking runs, and the recording's own
/// masks.
pub fn find_for_export(text: &str, patterns: &[Regex]) -> Vec<Found> {
    let mut ranges: Vec<Range<usize>> = patterns.iter().flat_map(|pattern| matches(pattern, text)).collect();
    // A long stretch of base64 is a file, and no token.
    let is_file = text.len() > 512 && !text.contains([' ', '\n', '.', ':', '-']);
    if !is_file {
        ranges.extend(LONG_RUN.find_iter(text).filter(|run| looks_random(run.as_str())).map(|run| run.range()));
    }
    ranges.extend(mask::lookalikes(text));
    ranges.into_iter().map(|range| Found::content(range, "")).collect()
}

fn matches<'a>(pattern: &'a Regex, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let secrets = pattern.captures_iter(text).filter_map(|groups| groups.get(1).or(groups.get(0)));
    secrets.filter(|secret| !secret.is_empty()).map(|secret| secret.range())
}

/// The heads of assignments, such as `password = `, whose names include any of these ascending offsets.
fn heads_at(text: &str, offsets: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
    let bytes = text.as_bytes();
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let mut searched = 0;
    offsets.into_iter().filter_map(move |offset| {
        if offset < searched || !is_in_name(&&bytes[offset]) {
            return None;
        }
        let start = offset - bytes[..offset].iter().rev().take_while(is_in_name).count();
        searched = offset + bytes[offset..].iter().take_while(is_in_name).count();
        // Most such words are followed by no sign at all, and so most processes never compile the pattern.
        let sign = bytes[searched..].iter().find(|byte| !b"\\\"' \t".contains(byte));
        if !matches!(sign, Some(b':' | b'=')) {
            return None;
        }
        let start = start + bytes[start..searched].iter().position(u8::is_ascii_alphabetic)?;
        Some(start..start + ASSIGNMENT.0.find(&text[start..])?.end())
    })
}

/// The values in text such as `password=…` or `Authorization: …`.
fn assigned(text: &str, heads: impl Iterator<Item = Range<usize>>, level: &Level, limit: usize) -> Vec<Found> {
    let mut found = Vec::new();
    let mut done = 0;
    for head in heads {
        if found.len() == limit {
            break;
        }
        let head_text = &text[head.clone()];
        let name = head_text.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let Some(sensitivity) = level.sensitivity(name).filter(|_| head.end >= done) else { continue };
        let rest = &text[head.end..];
        if head_text == "secret:" && text[..head.start].ends_with('[') {
            done = head.end + mask::inside(rest.as_bytes()).map_or(0, str::len);
            continue;
        }
        let Some(groups) = ASSIGNMENT.1.captures(rest) else { continue };
        let Some(mut range) = groups.iter().skip(1).flatten().next().map(|value| value.range()) else { continue };
        // Whether or not it is taken, the value is not read again for each name within it.
        done = head.end + range.end;
        let is_setting = head_text.strip_prefix(name) == Some("=");
        let is_bare = groups.get(UNQUOTED).is_some() && range.start == 0;
        let is_cookies = is_bare
            && !is_setting
            && name.to_ascii_lowercase().ends_with("cookie")
            && rest[range.clone()].contains('=');
        // A shell or a file of variables takes all up to the next space, whatever it looks like.
        let is_variable = is_bare
            && is_setting
            && !name.contains(char::is_lowercase)
            && !is_expansion(&rest[range.clone()])
            && (text[..head.start].ends_with(char::is_whitespace) || head.start == 0);
        if is_cookies {
            range.end = rest.find(['\r', '\n', '"']).unwrap_or(rest.len());
        } else if is_variable {
            range.end = rest.find(|c: char| c.is_whitespace() || "\"';".contains(c)).unwrap_or(rest.len());
        } else if groups.get(UNQUOTED).is_some() {
            range.end = range.start + rest[range.clone()].trim_end_matches(['.', ')', '`']).len();
        }
        done = done.max(head.end + range.end);
        let value = &rest[range.clone()];
        let is_last = rest[range.end..].chars().next().is_none_or(|next| "\r\n".contains(next));
        let is_code = is_bare
            && !is_cookies
            && !is_variable
            && matches!(level, Level::Recording)
            && looks_like_code(value, is_setting, is_last);
        if !is_code && level.accepts(sensitivity, value) {
            found.push(Found::content(head.end + range.start..head.end + range.end, name));
        }
    }
    found
}

/// Whether an unquoted value is an expression, a type or a word of a sentence, as in `token = read(path)`,
/// `password: string` and "invalid token: expired". A word is a value in a setting such as `password=swordfish`, and
/// so is a long one that ends its line.
fn looks_like_code(value: &str, is_setting: bool, ends_line: bool) -> bool {
    if value.contains(['(', '[', '{', '<']) || value.starts_with(['=', ':', '$']) {
        return true;
    }
    let is_identifier = value.chars().all(|c| c.is_alphabetic() || "_.".contains(c));
    let may_be_value = (is_setting && !value.contains('_')) || (ends_line && value.len() >= 8);
    is_common(value) || (is_identifier && (!may_be_value || value.contains('.') || has_trigger(value)))
}

/// Whether a shell would put something else in a value's place.
fn is_expansion(value: &str) -> bool {
    value.strip_prefix('$').is_some_and(|rest| !rest.contains(char::is_lowercase) || rest.starts_with(['(', '{']))
}

/// Whether a word says something about a secret, or is a default that is written all over.
pub fn is_common(word: &str) -> bool {
    const WORDS: [&str; 28] = [
        "none",
        "null",
        "nil",
        "true",
        "false",
        "undefined",
        "required",
        "optional",
        "missing",
        "invalid",
        "incorrect",
        "mismatch",
        "expired",
        "accepted",
        "approved",
        "rejected",
        "enabled",
        "disabled",
        "redacted",
        "password",
        "postgres",
        "postgresql",
        "mongodb",
        "rabbitmq",
        "changeme",
        "example",
        "development",
        "production",
    ];
    WORDS.iter().any(|common| word.eq_ignore_ascii_case(common))
}

/// Whether some text ends with a name such as `nextPageToken: ` or `--page-token `.
fn follows_cursor_name(before: &str) -> bool {
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(64))..];
    let name = before.trim_end_matches([' ', ':', '=', '"', '\'']);
    let is_assigned = before[name.len()..].contains([':', '=']) || name.ends_with("-token");
    is_assigned && Name::new(name.rsplit(' ').next().unwrap_or_default()).is_cursor()
}

/// Whether a value is a word or a few joined ones, as in "the bearer of news" and `sk-learn-tutorial`.
fn is_prose(value: &str) -> bool {
    let is_word = |word: &str| word.len() < 16 && word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    value.trim_end_matches('=').split(['-', '_']).all(is_word) && !value.contains(|c: char| c.is_ascii_digit())
}

/// Whether a value is what Docker takes for `-p`, as in `docker run --name mysql -p3306:3306`.
fn is_port_mapping(value: &str) -> bool {
    value.split_once(':').is_some_and(|(outer, inner)| outer.parse::<u16>().is_ok() && inner.parse::<u16>().is_ok())
}

/// Whether a match is part of a file in base64, where a token's prefix turns up by chance.
fn is_within_base64(text: &str, range: &Range<usize>) -> bool {
    const CONTEXT_BYTES: usize = 64;
    let is_base64 = |bytes: &[u8]| bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte));
    range.start.checked_sub(CONTEXT_BYTES).is_some_and(|start| is_base64(&text.as_bytes()[start..range.end]))
}

/// Whether a value only stands for a secret.
pub fn is_placeholder(value: &str) -> bool {
    let brackets = [("${", "}"), ("{{", "}}"), ("<", ">"), ("[withheld:", "]")];
    let is_bracketed = |(open, close): &(&str, &str)| {
        let inside = value.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        inside.is_some_and(|inside| inside.chars().all(|c| c.is_ascii_alphanumeric() || " _.:".contains(c)))
    };
    value.chars().all(|c| c == '*')
        || [redact::HIDDEN, mask::EXPORTED].contains(&value)
        || brackets.iter().any(is_bracketed)
        || mask::lookalikes(value).next() == Some(0..value.len())
}

/// Whether a value is a credential for a recording's purposes, given what its name says.
pub fn could_be_credential(value: &str, sensitivity: Sensitivity) -> bool {
    match sensitivity {
        Sensitivity::Certain => true,
        Sensitivity::Likely => value.len() >= 8 && !is_common(value) && !redact::is_path(value),
        Sensitivity::Unlikely => false,
    }
}

/// A name in camel case changes between cases and digits far less often than a generated token does.
fn looks_random(run: &str) -> bool {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = run.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    let kinds = [u8::is_ascii_digit, u8::is_ascii_uppercase, u8::is_ascii_lowercase];
    kinds.iter().all(|is_kind| run.as_bytes().iter().any(is_kind)) && changes * 5 >= run.len() * 2
}

/// Whether a value is unlike ordinary words and numbers. To mask each "postgres" or "123456" would damage other text.
pub fn is_distinctive(value: &str) -> bool {
    let is_word = value.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    let least_bytes = if is_number {
        12
    } else if is_word {
        8
    } else {
        MIN_BYTES
    };
    value.len() >= least_bytes && !is_common(value)
}

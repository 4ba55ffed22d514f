//! Leaves credentials out of command lines, URLs and headers, and collects their values for masking elsewhere.
//!
//! A peer's identity is a fingerprint of its command line or URL as this module leaves it. To hide more or less in
//! those would make a stored key or doubt belong to another peer.

use std::borrow::Cow;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use super::{Finder, Kind, Level, Scope, mask, text};

pub const HIDDEN: &str = "REDACTED";
/// How the value of a `session_header` begins. A UUID follows.
pub const OWN_SESSION: &str = "indoubt-";

/// Whether a header's value is a session id that indoubt chose. Such an id derives from the recording, so the recording
/// need not hide it.
pub fn is_own_session(value: &str) -> bool {
    value.strip_prefix(OWN_SESSION).is_some_and(|id| id.len() == 36 && uuid::Uuid::try_parse(id).is_ok())
}

/// Whether a variable, flag, header or parameter is named like a credential.
pub fn is_secret_name(name: &str) -> bool {
    const ANYWHERE: [&str; 10] = [
        "token",
        "secret",
        "passw",
        "credential",
        "apikey",
        "cookie",
        "authorization",
        "bearer",
        "signature",
        "private",
    ];
    const WHOLE: [&str; 9] = ["key", "auth", "pass", "pwd", "pat", "sig", "jwt", "session", "dsn"];
    let name = name.to_ascii_lowercase();
    ANYWHERE.iter().any(|part| name.contains(part))
        || name.ends_with("key")
        || name.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|word| WHOLE.contains(&word))
}

/// Whether a word looks like a credential whatever it is called.
fn is_token(word: &str) -> bool {
    const PREFIXES: [&str; 10] = ["sk-", "sk_", "rk_", "ghp_", "gho_", "github_pat_", "glpat-", "xox", "AKIA", "eyJ"];
    let is_jumble = |run: &str| {
        run.len() >= 24 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    let has_prefix = word.len() >= 16 && PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    // An ARN in a URL is what tells one peer from another.
    let is_arn = ["arn:aws", "arn%3Aaws", "arn%3aaws"].iter().any(|prefix| word.starts_with(prefix));
    has_prefix || (!is_arn && !word.contains(['/', '.']) && word.split(['-', '_']).any(is_jumble))
}

/// Whether a value names a place on this machine. A credential in base64 may start with `/` too.
pub(super) fn is_path(value: &str) -> bool {
    let top = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    top.is_some_and(|top| !top.is_empty() && Path::new("/").join(top).exists())
}

/// The credentials that a peer was given, each as its name and its value.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn add(&mut self, name: &str, value: &str) {
        self.add_one(name, value);
        // A server's output is recorded line by line, so each line has to be known by itself.
        for line in value.lines() {
            self.add_one(name, line.trim());
        }
    }

    fn add_one(&mut self, name: &str, value: &str) {
        let value = without_scheme(value);
        // Masking a plain word such as "postgres", or a short number, would damage frames all over.
        let is_word = value.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
        let least_bytes = if is_word || is_number { 16 } else { 8 };
        if value.len() >= least_bytes && self.0.iter().all(|(_, known)| known != value) {
            self.0.push((name.to_owned(), value.to_owned()));
        }
    }

    /// Adds a request's header, with each cookie in it and the password of `Basic` authentication.
    pub fn add_header(&mut self, name: &str, value: &str) {
        self.add(name, value);
        if name.eq_ignore_ascii_case("cookie") {
            for (cookie, value) in value.split(';').filter_map(|pair| pair.split_once('=')) {
                self.add(cookie, value.trim());
            }
        }
        let basic = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let pair = basic.and_then(|(_, encoded)| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
        if let Some((_, password)) = pair.as_deref().and_then(|pair| pair.split_once(':')) {
            self.add("password", password);
        }
    }

    /// Adds an environment variable, if its name or its value marks it as a credential.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if value.contains("://") {
            self.hide_word(value);
        } else if (is_secret_name(name) && !is_path(value)) || is_token(value) {
            self.add(name, value);
        }
        self.add_within(name, value);
    }

    /// Adds the secrets within a variable that is no credential as a whole, such as a database's URL.
    pub fn add_within(&mut self, name: &str, value: &str) {
        for secret in text::find(value, &Level::Recording, Finder::MAX_SECRETS) {
            let secret = &value[secret.range];
            self.add(name, secret);
            // A value in a password's position is a password, so a shorter value qualifies.
            if text::is_distinctive(secret) && self.0.iter().all(|(_, known)| known != secret) {
                self.0.push((name.to_owned(), secret.to_owned()));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn extend(&mut self, others: &Secrets) {
        for (name, value) in others.iter() {
            self.add_one(name, value);
        }
    }

    /// Masks these credentials, and any other secret, in text for an error. The masks have no tags, and are never
    /// restored.
    pub fn mask_text(&self, text: &str) -> String {
        self.mask_at_least(Kind::Content, text)
    }

    /// Masks these credentials alone. In another tool's trace, masks with no tags would make unequal requests equal.
    pub fn mask_credentials(&self, text: &str) -> String {
        if self.0.is_empty() { text.to_owned() } else { self.mask_at_least(Kind::Credential, text) }
    }

    fn mask_at_least(&self, least: Kind, text: &str) -> String {
        let mut finder = Finder::new(Level::Recording);
        finder.add_credentials(self);
        let mut found = finder.find(text.as_bytes(), Scope::Message);
        found.retain(|secret| secret.kind >= least);
        super::replace_in_text(text, &found, |secret, _| format!("{}{}]", mask::PREFIX, secret.name))
    }

    /// A command line without its credentials, which are added to this set.
    pub fn hide_command(&mut self, command: &[String]) -> Vec<String> {
        // The name of the flag or header whose value is the next word.
        let mut announced: Option<String> = None;
        let mut hide = |word: &str| {
            let bare = word.trim_matches(['"', '\'']);
            match announced.take() {
                Some(name) if bare.is_empty() || is_scheme(bare) => announced = Some(name),
                Some(name) if !bare.starts_with('-') => return word.replace(bare, &self.hide_value(&name, bare)),
                _ => {
                    let is_assignment_or_url = bare.contains('=') || bare.contains("://");
                    let is_flag_or_header = bare.starts_with('-') || bare.ends_with(':');
                    if is_scheme(bare) {
                        announced = Some("token".into());
                    } else if !is_assignment_or_url && is_flag_or_header && is_secret_name(bare) {
                        announced = Some(bare.to_owned());
                    } else {
                        return self.hide_word(word);
                    }
                }
            }
            word.to_owned()
        };
        // An argument may itself be a command line, as after `sh -c`.
        command.iter().map(|argument| argument.split(' ').map(&mut hide).collect::<Vec<String>>().join(" ")).collect()
    }

    fn hide_word(&mut self, word: &str) -> String {
        match word.find(['=', ':']).map(|at| (&word[..at], &word[at..=at], &word[at + 1..])) {
            Some((_, ":", rest)) if rest.starts_with("//") => self.hide_url(word),
            Some((name, sign, value)) if is_secret_name(name) && !value.is_empty() => {
                format!("{name}{sign}{}", self.hide_value(name, value.trim_matches(['"', '\''])))
            }
            // This goes on by one more step, as in `--header=X-Key:abc`, and no further.
            Some((name, "=", value)) if !name.is_empty() && value.len() < 8192 && word.starts_with('-') => {
                format!("{name}={}", self.hide_word(value.trim_start_matches('-')))
            }
            Some((name, "=", value)) if value.contains("://") => format!("{name}={}", self.hide_url(value)),
            _ if is_token(word) => self.hide_value("token", word),
            _ => word.to_owned(),
        }
    }

    fn hide_value(&mut self, name: &str, value: &str) -> String {
        if value.starts_with("${") || is_scheme(value) {
            return value.to_owned();
        }
        self.add(name, value);
        HIDDEN.into()
    }

    /// A URL without its user, its password, and any parameter or segment that is a credential.
    pub fn hide_url(&mut self, text: &str) -> String {
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let mut shown = if scheme.is_empty() { String::new() } else { format!("{scheme}://") };
        match authority.rsplit_once('@') {
            Some((user, host)) => {
                self.add("password", user.split_once(':').map_or(user, |(_, password)| password));
                shown += &format!("{HIDDEN}@{host}");
            }
            None => shown += authority,
        }
        let mut hide = |part: &str, is_secret: bool, name: &str| {
            if is_secret || is_token(part) { self.hide_value(name, part) } else { part.to_owned() }
        };
        shown += &path.split('/').map(|segment| hide(segment, false, "token")).collect::<Vec<String>>().join("/");
        if let Some(query) = query {
            let pairs = query.split('&').map(|pair| match pair.split_once('=') {
                Some((name, value)) => format!("{name}={}", hide(value, is_secret_name(name), name)),
                None => hide(pair, false, "token"),
            });
            shown += &format!("?{}", pairs.collect::<Vec<String>>().join("&"));
        }
        shown
    }
}

/// Something a user typed, made fit to quote in an error.
pub fn word(text: &str) -> String {
    Secrets::default().hide_word(text)
}

/// A URL fit for a recording: no parameter keeps its value, since any of them may be a credential.
pub fn url(url: &Url) -> String {
    let shown = Secrets::default().hide_url(url.as_str());
    match shown.split_once('?') {
        None => shown,
        Some((base, _)) => {
            let names: Vec<String> = url.query_pairs().map(|(name, _)| format!("{}={HIDDEN}", word(&name))).collect();
            format!("{base}?{}", names.join("&"))
        }
    }
}

/// A header's value, fit for a recording. Only a response's headers are innocent until named.
pub fn header(name: &str, value: &[u8], is_response: bool) -> String {
    const HARMLESS: [&str; 16] = [
        "a2a-extensions",
        "a2a-version",
        "accept",
        "anthropic-version",
        "content-type",
        "content-length",
        "host",
        "origin",
        "user-agent",
        "idempotency-key",
        "mcp-method",
        "mcp-name",
        "mcp-protocol-version",
        "traceparent",
        "www-authenticate",
        "x-amz-date",
    ];
    let value = String::from_utf8_lossy(value);
    if !is_response && is_own_session(&value) {
        return value.into_owned();
    }
    // A rate limit's headers count tokens, and hold none.
    let is_harmless =
        HARMLESS.contains(&name) || (is_response && (name.contains("ratelimit-") || !is_secret_name(name)));
    match name {
        "location" => value.split('?').next().map(word).unwrap_or_default(),
        // A session's id is a credential, and yet it helps to see when it changes.
        "mcp-session-id" => format!("{HIDDEN}:{:.6}", String::from(crate::util::json::digest(&value.into()))),
        _ => {
            if is_harmless {
                value.into_owned()
            } else {
                HIDDEN.into()
            }
        }
    }
}

fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// A header's value without the `Bearer` or `Basic` in front of it.
pub(super) fn without_scheme(value: &str) -> &str {
    value.rsplit_once(' ').filter(|(scheme, _)| is_scheme(scheme)).map_or(value, |(_, token)| token)
}

/// A value as it is spelled inside a JSON string.
pub fn escaped(value: &str) -> Cow<'_, str> {
    if !value.contains(|letter: char| letter < ' ' || letter == '"' || letter == '\\') {
        return value.into();
    }
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned().into()
}

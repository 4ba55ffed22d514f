//! Keeps credentials out of recordings, errors and the screen.
//!
//! There are two defences. Command lines, URLs and headers are shown with anything that may be a
//! credential left out. And the values known to be credentials are masked wherever they turn up
//! later, such as in a server's stderr.

use std::borrow::Cow;
use std::path::Path;

use memchr::memmem;
use url::Url;

pub const HIDDEN: &str = "REDACTED";
/// How the mask of a known credential begins.
const MASK: &str = "[secret:";
/// How the value of a `session_header` begins. A UUID follows.
pub const OWN_SESSION: &str = "indoubt-";

/// Whether a header's value is a session that we named. It derives from the recording, so it is no secret from it.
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
fn is_path(value: &str) -> bool {
    let top = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    top.is_some_and(|top| !top.is_empty() && Path::new("/").join(top).exists())
}

/// The first mask in some recorded text.
pub fn first_mask(text: &str) -> Option<&str> {
    text[text.find(MASK)?..].split_inclusive(']').next()
}

/// The credentials that a peer was given, each with the name that stands in for it.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn add(&mut self, name: &str, value: &str) {
        self.add_one(name, value);
        // A server's output is recorded line by line, so each line has to be known by itself.
        value.lines().for_each(|line| self.add_one(name, line.trim()));
    }

    fn add_one(&mut self, name: &str, value: &str) {
        let value = value.rsplit_once(' ').filter(|(scheme, _)| is_scheme(scheme)).map_or(value, |(_, token)| token);
        // Masking a plain word such as "postgres", or a number, would damage frames all over.
        let is_ordinary = (value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_lowercase()))
            || value.bytes().all(|byte| byte.is_ascii_digit());
        if value.len() < 8 || is_ordinary || self.0.iter().any(|(known, _)| known == value) {
            return;
        }
        let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c)).collect();
        self.insert(value, &format!("{MASK}{}]", name.trim_start_matches('-')));
    }

    /// Numbers the mask if it is taken, so that each one stands for one value.
    fn insert(&mut self, value: &str, mask: &str) {
        let stem = mask.trim_end_matches(']');
        let mut masks = (1..).map(|n| if n == 1 { mask.to_owned() } else { format!("{stem}.{n}]") });
        let mask = masks.find(|mask| self.0.iter().all(|(_, known)| known != mask)).unwrap_or_default();
        self.0.push((value.to_owned(), mask));
        // Of two that overlap, the longer has to go first.
        self.0.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    }

    /// Adds an environment variable, if its name or its value marks it as a credential.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if value.contains("://") {
            self.hide_word(value);
        } else if (is_secret_name(name) && !is_path(value)) || is_token(value) {
            self.add(name, value);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn extend(&mut self, others: &Secrets) {
        for (value, mask) in &others.0 {
            if self.0.iter().all(|(known, _)| known != value) {
                self.insert(value, mask);
            }
        }
    }

    /// Forgets these, which are no longer valid.
    pub fn remove(&mut self, others: &Secrets) {
        self.0.retain(|(value, _)| others.0.iter().all(|(other, _)| other != value));
    }

    /// Forgets any that `text` holds, because that text has to be recorded as it is.
    pub fn reveal(&mut self, text: &str) {
        self.0.retain(|(value, _)| !text.contains(value));
    }

    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for (value, mask) in &self.0 {
            for spelling in [escaped(value).as_bytes(), value.as_bytes()] {
                if memmem::find(&bytes, spelling).is_some() {
                    bytes = Cow::Owned(replace(&bytes, spelling, mask.as_bytes()));
                }
            }
        }
        bytes
    }

    pub fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned()
    }

    /// Puts today's credentials back into JSON that was masked, so that it can be sent again.
    pub fn restore(&self, json: String) -> String {
        self.0.iter().fold(json, |json, (value, mask)| json.replace(mask, &escaped(value)))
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
                _ if is_scheme(bare) => announced = Some("token".into()),
                _ if bare.contains('=') || bare.contains("://") => return self.hide_word(word),
                _ if (bare.starts_with('-') || bare.ends_with(':')) && is_secret_name(bare) => {
                    announced = Some(bare.to_owned());
                }
                _ => return self.hide_word(word),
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
        let mut hide = |part: &str, is_secret: bool, name: &str| match is_secret || is_token(part) {
            true => self.hide_value(name, part),
            false => part.to_owned(),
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
    match name {
        _ if !is_response && is_own_session(&value) => value.into_owned(),
        "location" => value.split('?').next().map(word).unwrap_or_default(),
        // A session's id is a credential, and yet it helps to see when it changes.
        "mcp-session-id" => format!("{HIDDEN}:{:.6}", String::from(crate::json::digest(&value.into()))),
        // These count tokens, and hold none.
        _ if is_response && name.contains("ratelimit-") => value.into_owned(),
        _ if HARMLESS.contains(&name) || (is_response && !is_secret_name(name)) => value.into_owned(),
        _ => HIDDEN.into(),
    }
}

fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// A value as it is spelled inside a JSON string.
fn escaped(value: &str) -> Cow<'_, str> {
    if !value.contains(|letter: char| letter < ' ' || letter == '"' || letter == '\\') {
        return value.into();
    }
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned().into()
}

fn replace(bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for at in memmem::find_iter(bytes, from) {
        replaced.extend_from_slice(&bytes[done..at]);
        replaced.extend_from_slice(to);
        done = at + from.len();
    }
    replaced.extend_from_slice(&bytes[done..]);
    replaced
}

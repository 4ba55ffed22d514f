//! One server in a client's config.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::tree::{Kind, Node};
use super::{Client, RemoteTap, TYPE_KEYS, Tap, TapKind, URL_KEYS, UrlOption};
use crate::config::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    User,
    Project,
    /// The entry belongs to one project, but is kept in the user's file.
    Local,
    /// The administrator's.
    System,
    /// An installed plugin's.
    Plugin,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Scope::User => "user",
            Scope::Project => "project",
            Scope::Local => "local",
            Scope::System => "system",
            Scope::Plugin => "plugin",
        }
    }
}

/// Why an entry cannot be used as a peer. The text follows "the peer `x`".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryProblem {
    #[error("is disabled; enable it in that file to use it")]
    Disabled,
    #[error("gets its headers from a `headersHelper` command, which indoubt does not run; use `headers`")]
    HeadersHelper,
    #[error("belongs to a Zed extension, and names nothing to start")]
    ZedExtension,
    #[error("has no `command` and no `url`")]
    NoAddress,
    #[error("has a `{0}` that is not a string")]
    NotAString(&'static str),
    #[error("has an empty `{0}`")]
    Empty(&'static str),
    #[error("needs `{0}` to be a list of strings")]
    NotAList(&'static str),
    #[error("needs `{0}` to be a table of strings")]
    NotATable(&'static str),
    #[error("has a `url`, and a `type` that is none of `http`, `sse` and `ws`")]
    UnknownTransport,
    #[error(
        "uses the {0} transport, and indoubt speaks only stdio, Streamable HTTP and HTTP+SSE; \
         if the server has such a URL, give it with the `type` `http`"
    )]
    UnsupportedTransport(&'static str),
}

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub client: Client,
    pub file: PathBuf,
    pub scope: Scope,
    /// The project that it belongs to, where its client starts it.
    pub project: Option<PathBuf>,
    /// The server itself, without any tap that is in front of it.
    pub target: Target,
    /// `stdio`, `http`, `sse`, an unsupported one, or `none`.
    pub transport: &'static str,
    /// The words of its command as they are written, with any tap.
    pub raw_command: Vec<String>,
    /// The tap that is its command, which `wrap` can change.
    pub tap: Option<Tap>,
    /// A tap that another program starts, or that is within a whole command line.
    pub indirect_tap: Option<TapKind>,
    pub is_disabled: bool,
    /// Why the entry names no server that can be reached.
    pub problem: Option<EntryProblem>,
    pub timeout: Option<Duration>,
    pub node: Node,
    /// The URL and header values that stand for a variable, in a client that has no syntax for that.
    pub(super) templates: Vec<String>,
}

impl Entry {
    pub(super) fn new(name: &str, node: &Node, client: Client, file: &Path) -> Entry {
        let mut entry = Entry {
            name: name.to_owned(),
            client,
            file: file.to_owned(),
            scope: Scope::User,
            project: None,
            target: Target::command(Vec::new(), None),
            transport: "none",
            raw_command: Vec::new(),
            tap: None,
            indirect_tap: None,
            is_disabled: node.flag("disabled") == Some(true) || node.flag("enabled") == Some(false),
            problem: None,
            timeout: None,
            node: node.clone(),
            templates: Vec::new(),
        };
        entry.problem = entry.read(node).err();
        entry
    }

    /// Why the entry cannot be used as a peer, whatever the current environment is.
    pub fn why_unusable(&self) -> Option<EntryProblem> {
        if self.is_disabled {
            Some(EntryProblem::Disabled)
        } else if self.node.get("headersHelper").is_some() {
            Some(EntryProblem::HeadersHelper)
        } else {
            self.problem
        }
    }

    /// The kind of its tap, however that is started.
    pub fn tap_kind(&self) -> Option<TapKind> {
        self.tap.as_ref().map(Tap::kind).into_iter().chain(self.indirect_tap).max_by_key(|kind| *kind == TapKind::Guard)
    }

    /// The transport that the entry names, in lower case and without punctuation.
    pub fn declared_transport(&self) -> Option<String> {
        let declared = TYPE_KEYS.iter().find_map(|key| self.node.get(key)?.text())?;
        Some(declared.to_lowercase().replace(['-', '_', ' '], ""))
    }

    /// The key that holds its URL.
    pub fn url_key(&self) -> Option<&'static str> {
        URL_KEYS.into_iter().find(|key| self.node.get(key).is_some())
    }

    /// How long the entry's client waits for a tool, where that is known.
    pub fn client_timeout(&self) -> Option<Duration> {
        self.timeout.or(self.client.default_timeout())
    }

    /// The table that holds the program and its `args`, and the program's key in it.
    pub fn command_table(&self) -> (&Node, &'static str) {
        match self.node.get("command") {
            Some(nested) if nested.is_table() => (nested, "path"),
            _ => (&self.node, "command"),
        }
    }

    /// Whether `command` is a whole command line, which some clients split or give to a shell.
    pub fn is_command_line(&self) -> bool {
        let (table, key) = self.command_table();
        let Some(program) = table.get(key).and_then(Node::text) else { return false };
        // A path with spaces in it is one word.
        program
            .trim()
            .split_once(' ')
            .is_some_and(|(first, _)| !first.contains(['/', '\\', '$']) || Path::new(first).is_file())
    }

    /// Whether `command` is a command line that only a shell can run.
    pub fn is_shell_script(&self) -> bool {
        let (table, key) = self.command_table();
        let Some(line) = table.get(key).and_then(Node::text).filter(|_| self.is_command_line()) else { return false };
        let Some(words) = shlex::split(&self.without_variables(line)) else { return true };
        let is_syntax = |word: &String| {
            ["&&", "||", "|", "&"].contains(&word.as_str())
                || word.ends_with(';')
                || word.trim_start_matches(['1', '2']).starts_with(['<', '>'])
                || word.starts_with("~/")
                || word.contains(['$', '`'])
        };
        words.iter().any(is_syntax) || line.split_whitespace().next().is_some_and(|first| first.contains('='))
    }

    fn read(&mut self, node: &Node) -> Result<(), EntryProblem> {
        let declared = self.declared_transport();
        let declared = declared.as_deref();
        let url = self.url_key().and_then(|key| Some((key, node.get(key)?)));
        match (node.get("command"), url) {
            (Some(_), None) => self.read_command(),
            (Some(_), Some(_)) if matches!(declared, None | Some("stdio" | "local")) => self.read_command(),
            (_, Some((key, url))) => {
                let url = url.text().ok_or(EntryProblem::NotAString(key))?;
                self.read_url(node, url, if key == "httpUrl" { Some("http") } else { declared })
            }
            (_, None) if self.client == Client::Zed && node.get("settings").is_some() => {
                Err(EntryProblem::ZedExtension)
            }
            (_, None) => Err(EntryProblem::NoAddress),
        }
    }

    fn read_command(&mut self) -> Result<(), EntryProblem> {
        self.transport = "stdio";
        let (table, key) = self.command_table();
        let mut raw_command = match table.get(key).map(|program| &program.kind) {
            Some(Kind::Text(program)) => [vec![program.clone()], words(table, "args")?].concat(),
            Some(Kind::List(_)) => words(table, key)?,
            _ => return Err(EntryProblem::NotAString(key)),
        };
        if raw_command.first().is_none_or(|program| program.trim().is_empty()) {
            return Err(EntryProblem::Empty(key));
        }
        let env = [pairs(table, "env")?, pairs(table, "environment")?].concat();
        let cwd = self.node.get("cwd").and_then(Node::text).map(PathBuf::from);
        if self.is_shell_script() && raw_command.len() == 1 {
            raw_command.splice(..0, ["sh".into(), "-c".into()]);
        } else if let Some(split) =
            shlex::split(&raw_command[0]).filter(|split| self.is_command_line() && !split.is_empty())
        {
            raw_command.splice(..1, split);
        }
        let mut command = raw_command.as_slice();
        while let Some(tap) = Tap::parse(command).filter(|tap| tap.remote.is_none()) {
            command = &command[tap.words.len()..];
        }
        let command = command.to_vec();
        let tap = Tap::parse(&raw_command);
        let remote = tap.as_ref().and_then(|tap| tap.remote.clone());
        if self.is_command_line() {
            self.indirect_tap = Tap::find_within(&raw_command);
        } else {
            self.indirect_tap = Tap::find_within(&command).filter(|_| remote.is_none());
            self.tap = tap;
        }
        self.raw_command = raw_command;
        match remote {
            Some(remote) => self.read_remote_tap(&remote, &env),
            None => self.target = Target::Command { command, env, cwd },
        }
        Ok(())
    }

    /// Reads the server behind a tap, from the tap's options and the variables that the entry sets.
    fn read_remote_tap(&mut self, tap: &RemoteTap, env: &[(String, String)]) {
        let mut value = |prefix: &str, variable: &str| match env.iter().rfind(|(name, _)| name == variable) {
            Some((_, value)) => format!("{prefix}{value}"),
            None => {
                let template = format!("{prefix}${{{variable}}}");
                self.templates.push(template.clone());
                template
            }
        };
        let url = match &tap.url {
            UrlOption::Literal(url) => url.clone(),
            UrlOption::Variable(variable) => value("", variable),
        };
        let mut headers: Vec<(String, String)> =
            tap.headers.iter().map(|header| (header.name.clone(), value("", &header.variable))).collect();
        headers.extend(tap.bearer.as_ref().map(|variable| ("Authorization".into(), value("Bearer ", variable))));
        let is_sse = tap.transport.as_ref().map_or_else(|| looks_like_sse(&url), |transport| transport == "sse");
        self.transport = if is_sse { "sse" } else { "http" };
        self.target = Target::Url { url, headers };
    }

    fn read_url(&mut self, node: &Node, url: &str, declared: Option<&str>) -> Result<(), EntryProblem> {
        let mut headers = [pairs(node, "headers")?, pairs(node, "http_headers")?].concat();
        let named = pairs(node, "env_http_headers")?.into_iter().map(|(name, var)| (name, format!("${{{var}}}")));
        let bearer = node.get("bearer_token_env_var").and_then(Node::text);
        for (name, template) in named.chain(bearer.map(|var| ("Authorization".into(), format!("Bearer ${{{var}}}")))) {
            headers.retain(|(known, _)| !known.eq_ignore_ascii_case(&name));
            self.templates.push(template.clone());
            headers.push((name, template));
        }
        self.target = Target::Url { url: url.to_owned(), headers };

        self.transport = match (url.split_once("://").unwrap_or_default().0, declared) {
            ("ws" | "wss", _) | (_, Some("ws" | "websocket")) => "ws",
            ("unix" | "pipe", _) => "socket",
            (_, Some("sse")) => "sse",
            (_, None) if self.client == Client::Cline => "sse",
            (_, None | Some("remote")) if looks_like_sse(url) && self.client != Client::Codex => "sse",
            (_, None | Some("http" | "streamablehttp" | "remote")) => "http",
            _ => return Err(EntryProblem::UnknownTransport),
        };
        match self.transport {
            "http" | "sse" => Ok(()),
            other => Err(EntryProblem::UnsupportedTransport(other)),
        }
    }
}

/// A client that finds the transport by trying would end up with SSE at this usual path.
fn looks_like_sse(url: &str) -> bool {
    url.split('?').next().is_some_and(|url| url.trim_end_matches('/').ends_with("/sse"))
}

fn words(table: &Node, key: &'static str) -> Result<Vec<String>, EntryProblem> {
    let Some(list) = table.get(key) else { return Ok(Vec::new()) };
    let words = list.items().and_then(|items| items.iter().map(Node::word).collect());
    words.ok_or(EntryProblem::NotAList(key))
}

fn pairs(table: &Node, key: &'static str) -> Result<Vec<(String, String)>, EntryProblem> {
    let Some(node) = table.get(key) else { return Ok(Vec::new()) };
    let invalid = EntryProblem::NotATable(key);
    if !node.is_table() {
        return Err(invalid);
    }
    let members = node.members().iter().filter(|member| !matches!(member.value.kind, Kind::Null));
    members.map(|member| Ok((member.name.clone(), member.value.word().ok_or(invalid)?))).collect()
}

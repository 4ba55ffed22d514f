//! Works out the tap that stands for a remote entry: its options, and the variables that hold its credentials.

use super::skip_reason::SkipReason;
use super::urls;
use crate::config::clients::tree::{Kind, Member, Node};
use crate::config::clients::{
    Client, Entry, EntryProblem, HeaderOption, Inheritance, RemoteSyntax, RemoteTap, UrlOption,
};

const URL_VARIABLE: &str = "INDOUBT_URL";
const HEADER_VARIABLE_PREFIX: &str = "INDOUBT_HEADER_";

/// The keys with which a client gets credentials by itself. A tap can stand in only for their default values.
pub const CREDENTIAL_KEYS: [&str; 13] = [
    "headersHelper",
    "http_headers_helper",
    "bearer_token",
    "oauth",
    "oauth_resource",
    "scopes",
    "auth",
    "authProviderType",
    "targetAudience",
    "targetServiceAccount",
    "oauthClientId",
    "oauthClientSecret",
    "oauthResource",
];
/// The values of those keys that ask for an ordinary OAuth login.
const ORDINARY_LOGINS: [&str; 2] = ["oauth", "dynamic_discovery"];

/// Codex's keys that name variables.
pub const INHERITING_KEYS: [&str; 2] = ["bearer_token_env_var", "env_http_headers"];

/// Servers whose OAuth admits only the clients that their vendor knows.
const CLOSED_REGISTRATION_HOSTS: [&str; 2] = ["api.githubcopilot.com", "mcp.figma.com"];

/// Keys that a remote entry ignores, and that would change where or how its tap runs.
const PROCESS_KEYS: [&str; 4] = ["envFile", "env_vars", "environment_id", "experimental_environment"];
/// How the names of variables begin that would change what a tap runs, or where it sends its requests.
const PROCESS_VARIABLES: [&str; 10] =
    ["INDOUBT_", "LD_", "DYLD_", "XDG_", "SSL_CERT_", "BROWSER", "PATH", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// What a tap needs of its client's environment to reach the network, the keyring and a browser.
const AMBIENT_VARIABLES: [&str; 15] = [
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "all_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "BROWSER",
];

pub struct RemoteServer<'a> {
    pub tap: RemoteTap,
    pub url: &'a Member,
    /// Each header whose value is in the file, with the variable that takes the value.
    pub written_headers: Vec<(&'a Member, String)>,
    /// The variables that the client has to be told to pass on.
    pub inherited: Vec<String>,
}

impl<'a> RemoteServer<'a> {
    pub fn of(entry: &'a Entry) -> Result<RemoteServer<'a>, SkipReason> {
        let syntax = RemoteSyntax::of(entry.client);
        let node = &entry.node;
        let url = entry.url_key().and_then(|key| node.member(key)).ok_or(EntryProblem::NoAddress)?;
        let address = url.value.text().unwrap_or_default();
        if entry.without_variables(address) == address && !urls::is_http(address) {
            return Err(SkipReason::NotHttp);
        }
        check_settings(node, &syntax)?;

        let mut server = RemoteServer {
            tap: RemoteTap {
                url: if urls::is_public(address) {
                    UrlOption::Literal(address.into())
                } else {
                    UrlOption::Variable(URL_VARIABLE.into())
                },
                transport: is_transport_certain(entry, &syntax).then(|| entry.transport.into()),
                headers: Vec::new(),
                bearer: None,
            },
            url,
            written_headers: Vec::new(),
            inherited: Vec::new(),
        };
        server.read_written_headers(entry, &syntax)?;
        if syntax.inheritance == Inheritance::Listed {
            server.read_inherited_headers(node);
        }
        server.check_headers()?;
        server.check_variables(entry, &syntax)?;
        Ok(server)
    }

    /// The server's host, if the entry needs a login that indoubt cannot register for.
    pub fn closed_host(&self) -> Option<&'static str> {
        let host = urls::host(self.url.value.text()?).filter(|_| !self.has_authorization())?;
        CLOSED_REGISTRATION_HOSTS.into_iter().find(|closed| host == *closed)
    }

    fn read_written_headers(&mut self, entry: &'a Entry, syntax: &RemoteSyntax) -> Result<(), SkipReason> {
        for header in entry.node.get(syntax.headers_key).map(Node::members).unwrap_or_default() {
            let value = header.value.text().ok_or(EntryProblem::NotATable(syntax.headers_key))?;
            let suffix = header.name.to_ascii_uppercase().replace(|ch: char| !ch.is_ascii_alphanumeric(), "_");
            let mut variable = format!("{HEADER_VARIABLE_PREFIX}{suffix}");
            while self.written_headers.iter().any(|(_, taken)| *taken == variable) {
                variable.push('_');
            }
            // A value that can be empty must not keep the tap from starting.
            let is_optional = entry.without_variables(value).trim().is_empty();
            self.tap.headers.push(HeaderOption { name: header.name.clone(), variable: variable.clone(), is_optional });
            self.written_headers.push((header, variable));
        }
        Ok(())
    }

    fn read_inherited_headers(&mut self, node: &Node) {
        self.tap.bearer = node.get("bearer_token_env_var").and_then(Node::word);
        let mut variables = Vec::from_iter(self.tap.bearer.clone());
        for header in node.get("env_http_headers").map(Node::members).unwrap_or_default() {
            let variable = header.value.word().unwrap_or_default();
            variables.push(variable.clone());
            self.tap.headers.push(HeaderOption { name: header.name.clone(), variable, is_optional: true });
        }
        for variable in variables.into_iter().chain(AMBIENT_VARIABLES.map(String::from)) {
            if !self.inherited.contains(&variable) {
                self.inherited.push(variable);
            }
        }
    }

    fn header_names(&self) -> Vec<String> {
        let bearer = self.tap.bearer.as_ref().map(|_| "authorization".into());
        self.tap.headers.iter().map(|header| header.name.to_ascii_lowercase()).chain(bearer).collect()
    }

    fn has_authorization(&self) -> bool {
        self.header_names().iter().any(|name| name == "authorization")
    }

    /// Headers' and variables' names go on the command line, so none may be a misplaced credential.
    fn check_headers(&self) -> Result<(), SkipReason> {
        let names = self.header_names();
        for (index, name) in names.iter().enumerate() {
            if name.starts_with('-') || name.contains('$') || reqwest::header::HeaderName::try_from(name).is_err() {
                return Err(SkipReason::InvalidHeaderName);
            }
            if names[..index].contains(name) {
                return Err(SkipReason::RepeatedHeader(name.clone()));
            }
        }
        let is_name = |name: &String| {
            name.starts_with(|ch: char| !ch.is_ascii_digit())
                && name.chars().all(|ch| ch.is_ascii_alphanumeric() || ch == '_')
                && crate::secrets::redact::word(name) == *name
        };
        if self.inherited.iter().all(is_name) { Ok(()) } else { Err(SkipReason::InvalidVariableName) }
    }

    fn check_variables(&self, entry: &Entry, syntax: &RemoteSyntax) -> Result<(), SkipReason> {
        let members = self.written_headers.iter().map(|(header, _)| *header).chain([self.url]);
        let mut used = members.flat_map(|member| entry.variables_in(member.value.text().unwrap_or_default()));
        match used.find(|name| starts_with_any(name, syntax.withheld_variables)) {
            Some(name) => Err(SkipReason::WithheldVariable(name.into())),
            None => Ok(()),
        }
    }
}

fn check_settings(node: &Node, syntax: &RemoteSyntax) -> Result<(), SkipReason> {
    if let Some(key) = CREDENTIAL_KEYS.into_iter().find(|key| node.get(key).is_some_and(|value| !is_default(value))) {
        return Err(SkipReason::OwnCredentials(key));
    }
    let is_read = |key: &&str| {
        *key == syntax.headers_key || (syntax.inheritance == Inheritance::Listed && INHERITING_KEYS.contains(key))
    };
    let mut header_keys = ["headers", "http_headers"].into_iter().chain(INHERITING_KEYS);
    if let Some(key) = header_keys.find(|key| node.get(key).is_some() && !is_read(key)) {
        return Err(SkipReason::OtherClientsKey(key));
    }
    let is_set = |key: &&str| node.get(key).is_some_and(|value| value.text() != Some("local"));
    if let Some(key) = PROCESS_KEYS.into_iter().find(is_set) {
        return Err(SkipReason::WouldAffectTap(key.into()));
    }
    let Some(env) = node.get(syntax.env_key) else { return Ok(()) };
    if !env.is_table() || env.members().iter().any(|variable| variable.value.word().is_none()) {
        return Err(EntryProblem::NotATable(syntax.env_key).into());
    }
    let affects_tap =
        |variable: &&Member| variable.name == "HOME" || starts_with_any(&variable.name, &PROCESS_VARIABLES);
    match env.members().iter().find(affects_tap) {
        Some(variable) => Err(SkipReason::WouldAffectTap(format!("{}.{}", syntax.env_key, variable.name))),
        None => Ok(()),
    }
}

/// Whether a setting only switches the usual login on or off.
fn is_default(value: &Node) -> bool {
    match &value.kind {
        Kind::Null | Kind::Bool(_) => true,
        Kind::Text(text) => ORDINARY_LOGINS.contains(&text.as_str()),
        Kind::List(items) => items.is_empty(),
        Kind::Table { members, .. } => members.iter().all(|member| member.name == "enabled"),
        Kind::Number(_) => false,
    }
}

/// Whether the client uses the entry's transport and would try no other.
fn is_transport_certain(entry: &Entry, syntax: &RemoteSyntax) -> bool {
    match entry.declared_transport().as_deref() {
        _ if entry.url_key() == Some("httpUrl") => true,
        Some("sse") => true,
        Some(_) => !syntax.falls_back_to_sse,
        None => matches!(entry.client, Client::Cline | Client::Codex),
    }
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    let name = name.to_ascii_uppercase();
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

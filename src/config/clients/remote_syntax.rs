//! How each client writes a remote entry, and what changes when the entry starts a command instead.

use super::Client;

/// The keys that can hold a URL. The first that an entry has counts.
pub const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
/// The keys that can name a transport. The first that an entry has counts.
pub const TYPE_KEYS: [&str; 3] = ["type", "transportType", "transport"];

pub struct RemoteSyntax {
    pub headers_key: &'static str,
    pub env_key: &'static str,
    /// Whether `command` is a list that also holds the arguments.
    pub has_command_list: bool,
    /// The values of `type`.
    pub stdio_type: &'static str,
    pub http_type: &'static str,
    pub sse_type: &'static str,
    /// The transports that the client does not choose for a `url` without a `type`.
    pub needs_type_for: &'static [&'static str],
    /// Whether the client refuses any `url` without a `type`.
    pub is_type_required: bool,
    /// The key that means Streamable HTTP without a `type`.
    pub http_url_key: Option<&'static str>,
    /// Whether the client tries SSE after Streamable HTTP, even if the entry names the latter.
    pub falls_back_to_sse: bool,
    pub inheritance: Inheritance,
    /// The keys of a command that the client refuses beside a URL.
    pub refused_beside_url: &'static [&'static str],
    /// Whether entries of one name in several files are merged key by key.
    pub merges_files: bool,
    /// How the names of variables begin that the client expands for a command, but not for a remote server.
    pub withheld_variables: &'static [&'static str],
}

/// How a remote entry names a variable of the client's environment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inheritance {
    Never,
    /// The name goes between this text and `}`.
    InText(&'static str),
    /// By `env_http_headers` and `bearer_token_env_var`. A command gets only the variables that `env_vars` lists.
    Listed,
}

const COMMON: RemoteSyntax = RemoteSyntax {
    headers_key: "headers",
    env_key: "env",
    has_command_list: false,
    stdio_type: "stdio",
    http_type: "http",
    sse_type: "sse",
    needs_type_for: &[],
    is_type_required: false,
    http_url_key: None,
    falls_back_to_sse: false,
    inheritance: Inheritance::Never,
    refused_beside_url: &[],
    merges_files: false,
    withheld_variables: &[],
};

const EDITOR: RemoteSyntax =
    RemoteSyntax { falls_back_to_sse: true, inheritance: Inheritance::InText("${env:"), ..COMMON };

/// Claude Code keeps its own, clouds' and package registries' credentials from a server that a project names. It
/// publishes only examples, so these prefixes cover more than it withholds.
const WITHHELD_BY_CLAUDE_CODE: &[&str] = &[
    "ANTHROPIC_",
    "CLAUDE_",
    "MCP_CLIENT_SECRET",
    "AWS_",
    "AZURE_",
    "GOOGLE_",
    "CLOUDSDK_",
    "VAULT_",
    "ACTIONS_",
    "OTEL_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NPM_",
    "NODE_AUTH_TOKEN",
    "CARGO_REGISTR",
    "CODEARTIFACT_",
    "GEM_HOST_",
    "BUNDLE_",
    "GOPROXY",
    "PIP_",
    "PYPI_",
    "TWINE_",
    "POETRY_",
    "UV_",
];

impl RemoteSyntax {
    pub fn of(client: Client) -> RemoteSyntax {
        match client {
            Client::ClaudeDesktop | Client::Zed => COMMON,
            Client::ClaudeCode | Client::Unknown => RemoteSyntax {
                needs_type_for: &["http", "sse"],
                is_type_required: client == Client::ClaudeCode,
                inheritance: Inheritance::InText("${"),
                withheld_variables: WITHHELD_BY_CLAUDE_CODE,
                ..COMMON
            },
            Client::Cursor | Client::Windsurf => EDITOR,
            Client::VsCode => RemoteSyntax { refused_beside_url: &["env", "envFile", "cwd"], ..EDITOR },
            Client::Gemini => RemoteSyntax {
                needs_type_for: &["sse"],
                http_url_key: Some("httpUrl"),
                inheritance: Inheritance::InText("${"),
                ..COMMON
            },
            Client::Codex => RemoteSyntax {
                headers_key: "http_headers",
                inheritance: Inheritance::Listed,
                refused_beside_url: &["env", "cwd"],
                merges_files: true,
                ..COMMON
            },
            Client::Cline => RemoteSyntax {
                http_type: "streamableHttp",
                needs_type_for: &["http"],
                falls_back_to_sse: false,
                ..EDITOR
            },
            Client::OpenCode => RemoteSyntax {
                env_key: "environment",
                has_command_list: true,
                stdio_type: "local",
                http_type: "remote",
                sse_type: "remote",
                falls_back_to_sse: true,
                inheritance: Inheritance::InText("{env:"),
                refused_beside_url: &["environment", "cwd"],
                merges_files: true,
                ..COMMON
            },
        }
    }
}

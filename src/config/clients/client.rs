//! The known clients, and how to detect which one a config file belongs to.

use std::path::Path;
use std::time::Duration;

use super::ClientProfile;
use super::tree::{Format, Node};

/// Zed cuts any longer timeout to this.
const ZED_MAX_TIMEOUT_SECS: f64 = 600.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    Windsurf,
    Gemini,
    Codex,
    Zed,
    Cline,
    OpenCode,
    /// A file with `mcpServers` that any of several clients could have written.
    Unknown,
}

impl Client {
    pub const ALL: [Client; 10] = [
        Client::ClaudeDesktop,
        Client::ClaudeCode,
        Client::Cursor,
        Client::VsCode,
        Client::Windsurf,
        Client::Gemini,
        Client::Codex,
        Client::Zed,
        Client::Cline,
        Client::OpenCode,
    ];

    /// The client's name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Client::ClaudeDesktop => "claude-desktop",
            Client::ClaudeCode => "claude-code",
            Client::Cursor => "cursor",
            Client::VsCode => "vscode",
            Client::Windsurf => "windsurf",
            Client::Gemini => "gemini",
            Client::Codex => "codex",
            Client::Zed => "zed",
            Client::Cline => "cline",
            Client::OpenCode => "opencode",
            Client::Unknown => "unknown",
        }
    }

    /// Accepts the vendors' spellings too, such as `VS Code` and `gemini-cli`.
    pub fn named(name: &str) -> Option<Client> {
        let normalize = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
        let name = normalize(name);
        // Windsurf is now called Devin Desktop.
        if ["devin", "devindesktop"].contains(&name.as_str()) {
            return Some(Client::Windsurf);
        }
        Client::ALL.into_iter().find(|client| normalize(client.name()) == name.trim_end_matches("cli"))
    }

    /// The key that holds a file's servers identifies its client. Six clients share `mcpServers`, so
    /// there the file's path decides, or else a key that only one of them uses.
    pub(super) fn detect(root: &Node, format: Format, path: &Path) -> Client {
        if format == Format::Toml {
            return Client::Codex;
        }
        let by_path = Client::from_path(path);
        if let Some(servers) = root.get("mcpServers") {
            return by_path
                .filter(|client| !matches!(client, Client::VsCode | Client::Zed | Client::OpenCode | Client::Codex))
                .unwrap_or_else(|| Client::from_keys(root, servers));
        }
        let mcp = root.get("mcp");
        if root.get("context_servers").is_some() {
            Client::Zed
        } else if root.get("servers").is_some() {
            Client::VsCode
        } else if root.get("projects").is_some_and(Node::is_table) {
            Client::ClaudeCode
        } else if by_path == Some(Client::Gemini) {
            Client::Gemini
        } else if by_path != Some(Client::OpenCode) && mcp.is_some_and(is_editor_settings) {
            Client::VsCode
        } else if mcp.is_some_and(|mcp| mcp.members().iter().any(|member| member.value.is_table())) {
            Client::OpenCode
        } else {
            by_path.unwrap_or(Client::Unknown)
        }
    }

    pub(super) fn from_path(path: &Path) -> Option<Client> {
        let folder = path.parent().and_then(Path::file_name).and_then(|name| name.to_str());
        Some(match (folder.unwrap_or_default(), path.file_name()?.to_str()?) {
            (_, "claude_desktop_config.json") => Client::ClaudeDesktop,
            (_, ".claude.json" | ".mcp.json" | "managed-mcp.json") => Client::ClaudeCode,
            (_, "cline_mcp_settings.json") => Client::Cline,
            (_, "opencode.json" | "opencode.jsonc") => Client::OpenCode,
            (".cursor", _) => Client::Cursor,
            (".vscode" | "User", _) => Client::VsCode,
            ("windsurf" | "devin" | ".devin", _) => Client::Windsurf,
            (".gemini" | "gemini-cli" | "GeminiCli", _) => Client::Gemini,
            (".codex", _) => Client::Codex,
            (".zed" | "zed", _) => Client::Zed,
            _ => return None,
        })
    }

    fn from_keys(root: &Node, servers: &Node) -> Client {
        let entries = || servers.members().iter().map(|member| &member.value);
        let uses = |keys: &[&str]| entries().any(|entry| keys.iter().any(|key| entry.get(key).is_some()));
        let has_type = |name| entries().any(|entry| entry.get("type").and_then(Node::text) == Some(name));
        if root.get("projects").is_some() || uses(&["headersHelper"]) {
            Client::ClaudeCode
        } else if root.get("mcp").is_some() || uses(&["httpUrl", "trust", "includeTools", "excludeTools"]) {
            Client::Gemini
        } else if uses(&["serverUrl"]) {
            Client::Windsurf
        } else if uses(&["autoApprove", "alwaysAllow", "transportType"]) || has_type("streamableHttp") {
            Client::Cline
        } else if root.get("globalShortcut").is_some() {
            Client::ClaudeDesktop
        } else {
            Client::Unknown
        }
    }

    /// The tool timeout that the file sets for an entry. The unit differs by client, so an unknown client's timeout is
    /// not read.
    pub(super) fn timeout(self, root: &Node, entry: &Node) -> Option<Duration> {
        let seconds = match self {
            Client::ClaudeCode => entry.number("timeout").filter(|millis| *millis >= 1e3)? / 1e3,
            Client::Gemini => entry.number("timeout")? / 1e3,
            Client::OpenCode => opencode_timeout(root, entry)? / 1e3,
            Client::Codex => entry.number("tool_timeout_sec")?,
            Client::Zed => entry.number("timeout").or(root.number("context_server_timeout"))?.min(ZED_MAX_TIMEOUT_SECS),
            Client::Cline => entry.number("timeout")?,
            _ => return None,
        };
        // A huge number is how people write "never", and it would overflow a clock.
        (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(365.0 * 86_400.0)))
    }

    /// The client's default tool timeout, where its vendor documents one figure.
    pub(super) fn default_timeout(self) -> Option<Duration> {
        let profile = match self {
            Client::Gemini => "gemini-cli-mcp-client",
            Client::Zed => "Zed",
            Client::Cline => "Cline",
            _ => return None,
        };
        ClientProfile::named(profile).default_timeout
    }
}

/// A server's own timeout, or else the one for all servers. OpenCode 2 has a table of them, by kind of request.
fn opencode_timeout(root: &Node, entry: &Node) -> Option<f64> {
    let for_tools = |holder: &Node| holder.number("timeout").or_else(|| holder.get("timeout")?.number("execution"));
    for_tools(entry).or_else(|| root.get("experimental")?.number("mcp_timeout")).or_else(|| for_tools(root.get("mcp")?))
}

/// VS Code's settings and OpenCode 2 both have `mcp.servers`. Only OpenCode's entries are
/// `local` or `remote`.
fn is_editor_settings(mcp: &Node) -> bool {
    let entries = || mcp.get("servers").map(Node::members).unwrap_or_default().iter().map(|member| &member.value);
    let is_opencode = |entry: &Node| matches!(entry.get("type").and_then(Node::text), Some("local" | "remote"));
    entries().count() > 0
        && entries().all(|entry| entry.get("command").or(entry.get("url")).is_some() && !is_opencode(entry))
}

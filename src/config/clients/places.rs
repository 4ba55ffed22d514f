//! Where clients keep their configs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Client, Scope};
use crate::platform;

/// The configs that exist: the user's, the current project's, and then the administrator's.
pub fn existing() -> Vec<(Client, PathBuf)> {
    let mut seen = HashSet::new();
    let all = user_files().into_iter().chain(project_files()).chain(system_files());
    // The home directory may also be the project, and one file may be a link to another.
    all.filter(|(_, path)| path.is_file() && path.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

/// The configs of one client that are the user's to edit, whether they exist or not.
pub fn of(client: Client) -> Vec<PathBuf> {
    let all = user_files().into_iter().chain(project_files());
    all.filter(|(owner, _)| *owner == client).map(|(_, path)| path).collect()
}

/// The existing configs that a client reads when it runs in `directory`.
pub fn read_by(client: Client, directory: &Path) -> Vec<PathBuf> {
    let all = user_files().into_iter().chain(project_files_of(directory)).chain(system_files());
    all.filter(|(owner, path)| *owner == client && path.is_file()).map(|(_, path)| path).collect()
}

/// The scope of the file at an absolute path, and its project if it has one.
pub(super) fn scope(path: &Path) -> (Scope, Option<PathBuf>) {
    let is_in = |files: Vec<(Client, PathBuf)>| files.iter().any(|(_, known)| known == path || is_same(known, path));
    if is_in(system_files()) {
        return (Scope::System, None);
    }
    let root = IN_PROJECT.iter().find(|(_, file)| path.ends_with(file));
    match root.and_then(|(_, file)| path.ancestors().nth(Path::new(file).components().count())) {
        Some(root) if !is_in(user_files()) => (Scope::Project, Some(root.to_owned())),
        _ => (Scope::User, None),
    }
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// The current directory, and those above it as far as the root of its repository.
pub(super) fn project_directories() -> Vec<PathBuf> {
    std::env::current_dir().map(|here| project_directories_of(&here)).unwrap_or_default()
}

pub(super) fn project_directories_of(here: &Path) -> Vec<PathBuf> {
    let depth = here.ancestors().position(|directory| directory.join(".git").exists()).unwrap_or(0);
    here.ancestors().take(depth + 1).map(Path::to_owned).collect()
}

const IN_PROJECT: [(Client, &str); 10] = [
    (Client::ClaudeCode, ".mcp.json"),
    (Client::Cursor, ".cursor/mcp.json"),
    (Client::VsCode, ".vscode/mcp.json"),
    (Client::Windsurf, ".devin/mcp_config.json"),
    (Client::Windsurf, ".devin/mcp_config.local.json"),
    (Client::Gemini, ".gemini/settings.json"),
    (Client::Codex, ".codex/config.toml"),
    (Client::Zed, ".zed/settings.json"),
    (Client::OpenCode, "opencode.json"),
    (Client::OpenCode, "opencode.jsonc"),
];

fn project_files() -> Vec<(Client, PathBuf)> {
    std::env::current_dir().map(|here| project_files_of(&here)).unwrap_or_default()
}

fn project_files_of(directory: &Path) -> Vec<(Client, PathBuf)> {
    let in_repository = project_directories_of(directory).len();
    let mut files = Vec::new();
    for (height, root) in directory.ancestors().enumerate() {
        // Claude Code goes on above the root of the repository.
        let read = IN_PROJECT.iter().filter(|(client, _)| height < in_repository || *client == Client::ClaudeCode);
        files.extend(read.map(|(client, file)| (*client, root.join(file))));
    }
    files
}

/// The file that lists Claude Code's installed plugins.
pub(super) fn plugin_registry() -> Option<PathBuf> {
    Some(agent_directory(Client::ClaudeCode)?.join("plugins/installed_plugins.json"))
}

/// The directory that a variable names, or else the default.
fn from_env(name: &str, default: PathBuf) -> PathBuf {
    std::env::var_os(name).filter(|value| !value.is_empty()).map_or(default, PathBuf::from)
}

/// The directory of a coding agent's own settings, whether it exists or not.
pub(super) fn agent_directory(client: Client) -> Option<PathBuf> {
    let home = directories::BaseDirs::new()?.home_dir().to_owned();
    Some(match client {
        Client::ClaudeCode => from_env("CLAUDE_CONFIG_DIR", home.join(".claude")),
        Client::Codex => from_env("CODEX_HOME", home.join(".codex")),
        Client::Gemini => from_env("GEMINI_CLI_HOME", home).join(".gemini"),
        Client::OpenCode => from_env("XDG_CONFIG_HOME", home.join(".config")).join("opencode"),
        _ => return None,
    })
}

fn user_files() -> Vec<(Client, PathBuf)> {
    let Some(base) = directories::BaseDirs::new() else { return Vec::new() };
    let home = base.home_dir();
    let apps = base.config_dir();
    // Devin Desktop, Zed and OpenCode use this on macOS too.
    let config = from_env("XDG_CONFIG_HOME", home.join(".config"));
    vec![
        (Client::ClaudeDesktop, apps.join("Claude/claude_desktop_config.json")),
        (Client::ClaudeCode, from_env("CLAUDE_CONFIG_DIR", home.to_owned()).join(".claude.json")),
        (Client::Cursor, home.join(".cursor/mcp.json")),
        (Client::VsCode, apps.join("Code/User/mcp.json")),
        (Client::VsCode, apps.join("Code/User/settings.json")),
        (Client::Windsurf, home.join(".codeium/windsurf/mcp_config.json")),
        (Client::Windsurf, config.join("devin/mcp_config.json")),
        (Client::Gemini, from_env("GEMINI_CLI_HOME", home.to_owned()).join(".gemini/settings.json")),
        (Client::Codex, from_env("CODEX_HOME", home.join(".codex")).join("config.toml")),
        (Client::Zed, config.join("zed/settings.json")),
        (Client::Cline, home.join(".cline/data/settings/cline_mcp_settings.json")),
        (Client::Cline, apps.join("Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json")),
        (Client::OpenCode, config.join("opencode/opencode.json")),
        (Client::OpenCode, config.join("opencode/opencode.jsonc")),
    ]
}

pub(super) fn system_files() -> Vec<(Client, PathBuf)> {
    let files = [(Client::ClaudeCode, "managed-mcp.json"), (Client::Gemini, "settings.json")];
    files.into_iter().filter_map(|(client, file)| Some((client, system_directory(client)?.join(file)))).collect()
}

/// The administrator's settings for a client.
pub(super) fn system_settings(client: Client) -> Option<PathBuf> {
    let file = if client == Client::ClaudeCode { "managed-settings.json" } else { "settings.json" };
    Some(system_directory(client)?.join(file))
}

fn system_directory(client: Client) -> Option<&'static Path> {
    Some(Path::new(match (client, platform::IS_MACOS) {
        (Client::ClaudeCode, true) => "/Library/Application Support/ClaudeCode",
        (Client::ClaudeCode, false) => "/etc/claude-code",
        (Client::Gemini, true) => "/Library/Application Support/GeminiCli",
        (Client::Gemini, false) => "/etc/gemini-cli",
        _ => return None,
    }))
}

//! Where each coding agent takes a hook, and which of its settings switch hooks off.

use std::path::{Path, PathBuf};

use super::{Client, places};

/// The time limit of a hook, which is also the limit of a hold.
pub const HOOK_TIMEOUT_SECS: u64 = 600;

pub struct HookSupport {
    pub client: Client,
    /// The file that holds the hook, within the agent's directory.
    file: &'static str,
    pub format: HookFormat,
    /// The agent's name for its shell tool.
    pub shell_tool: &'static str,
    /// The files that can switch hooks off, within the agent's directory and within a project.
    user_settings: &'static str,
    project_settings: &'static [&'static str],
    pub switches: &'static [Switch],
    /// Whether the agent runs a hook only after its user has trusted it.
    pub needs_trust: bool,
}

#[derive(Clone, Copy)]
pub enum HookFormat {
    /// Each event has a list under `hooks` in a JSON file. A timeout is in units of this size.
    Settings { events: &'static [HookEvent], units_per_second: u64 },
    /// A JavaScript file of our own.
    Plugin,
}

pub struct HookEvent {
    pub name: &'static str,
    pub timeout_secs: u64,
}

/// A setting that keeps an agent from running the hook.
pub struct Switch {
    /// The setting's keys, joined with dots.
    pub path: &'static str,
    pub off: OffValue,
}

#[derive(Clone, Copy)]
pub enum OffValue {
    Flag(bool),
    /// A list that has the hook's command.
    Listed,
}

const fn event(name: &'static str) -> HookEvent {
    HookEvent { name, timeout_secs: HOOK_TIMEOUT_SECS }
}

pub const HOOK_SUPPORT: [HookSupport; 4] = [
    HookSupport {
        client: Client::ClaudeCode,
        file: "settings.json",
        format: HookFormat::Settings {
            events: &[event("PreToolUse"), event("PostToolUse"), event("PostToolUseFailure"), event("Stop")],
            units_per_second: 1,
        },
        shell_tool: "Bash",
        user_settings: "settings.json",
        project_settings: &[".claude/settings.json", ".claude/settings.local.json"],
        switches: &[
            Switch { path: "disableAllHooks", off: OffValue::Flag(true) },
            Switch { path: "allowManagedHooksOnly", off: OffValue::Flag(true) },
        ],
        needs_trust: false,
    },
    HookSupport {
        client: Client::Codex,
        file: "hooks.json",
        format: HookFormat::Settings {
            // Codex cuts a longer timeout of `Interrupt` to 3 s, and warns of that at every start.
            events: &[
                event("PreToolUse"),
                event("PostToolUse"),
                event("Stop"),
                HookEvent { name: "Interrupt", timeout_secs: 3 },
            ],
            units_per_second: 1,
        },
        shell_tool: "exec_command",
        user_settings: "config.toml",
        project_settings: &[".codex/config.toml"],
        switches: &[
            Switch { path: "features.hooks", off: OffValue::Flag(false) },
            Switch { path: "features.codex_hooks", off: OffValue::Flag(false) },
        ],
        needs_trust: true,
    },
    HookSupport {
        client: Client::Gemini,
        file: "settings.json",
        format: HookFormat::Settings {
            events: &[event("BeforeTool"), event("AfterTool"), event("AfterAgent")],
            units_per_second: 1000,
        },
        shell_tool: "run_shell_command",
        user_settings: "settings.json",
        project_settings: &[".gemini/settings.json"],
        switches: &[
            Switch { path: "hooksConfig.enabled", off: OffValue::Flag(false) },
            Switch { path: "hooksConfig.disabled", off: OffValue::Listed },
        ],
        needs_trust: false,
    },
    HookSupport {
        client: Client::OpenCode,
        file: "plugins/indoubt.js",
        format: HookFormat::Plugin,
        shell_tool: "bash",
        user_settings: "opencode.json",
        project_settings: &[],
        switches: &[],
        needs_trust: false,
    },
];

impl HookSupport {
    pub fn of(client: Client) -> Option<&'static HookSupport> {
        HOOK_SUPPORT.iter().find(|support| support.client == client)
    }

    /// Whether the user has this agent, going by its directory.
    pub fn is_in_use(&self) -> bool {
        places::agent_directory(self.client).is_some_and(|directory| directory.is_dir())
    }

    /// The file that holds the hook, whether it exists or not. There is none if the user has no home directory.
    pub fn file(&self) -> Option<PathBuf> {
        Some(places::agent_directory(self.client)?.join(self.file))
    }

    pub fn user_settings(&self) -> Option<PathBuf> {
        Some(places::agent_directory(self.client)?.join(self.user_settings))
    }

    /// The settings that apply in the current directory. A later file overrides an earlier one.
    pub fn settings_files(&self) -> Vec<PathBuf> {
        self.settings_files_in(&std::env::current_dir().unwrap_or_default())
    }

    pub fn settings_files_in(&self, directory: &Path) -> Vec<PathBuf> {
        let roots = places::project_directories_of(directory);
        let project = roots.iter().rev().flat_map(|root| self.project_settings.iter().map(|file| root.join(file)));
        self.user_settings().into_iter().chain(project).chain(places::system_settings(self.client)).collect()
    }
}

//! How each known MCP client behaves, by the name that it gives in `clientInfo`.
//!
//! A client that is not listed gets [`UNKNOWN`], which assumes the least. That includes `mcp`, the name under which
//! every framework on the Python SDK goes.

use std::time::Duration;

use crate::engine::Rules;

#[derive(Debug, PartialEq, Eq)]
pub struct ClientProfile {
    pub names: &'static [&'static str],
    /// The client never gives up on a call in silence.
    pub cancels_on_timeout_and_abort: bool,
    /// The client cancels every request once it has the answer, so such a cancellation says nothing.
    pub cancels_after_answer: bool,
    /// Where a result has `structuredContent`, the client's model does not see the text.
    pub shows_only_structured_content: bool,
    /// How long the client waits for a tool, unless its user has changed that.
    pub default_timeout: Option<Duration>,
    /// The default on HTTP, where that is another.
    pub default_http_timeout: Option<Duration>,
    /// The variable that replaces the default, in milliseconds. The client's stdio servers inherit it.
    pub timeout_variable: Option<&'static str>,
    /// After this long, the client may let its model go on while a call is still open.
    pub moves_on_after: Option<Duration>,
    /// Globs for the variables that the client adds for a server, many of which change with each conversation.
    pub added_variables: &'static str,
    /// Globs for the variables that configure the client itself, and that its servers merely inherit.
    pub own_variables: &'static str,
}

pub const UNKNOWN: ClientProfile = ClientProfile {
    names: &[],
    cancels_on_timeout_and_abort: false,
    cancels_after_answer: false,
    shows_only_structured_content: false,
    default_timeout: None,
    default_http_timeout: None,
    timeout_variable: None,
    moves_on_after: None,
    added_variables: "",
    own_variables: "",
};

pub const PROFILES: &[ClientProfile] = &[
    ClientProfile {
        names: &["claude-code"],
        cancels_on_timeout_and_abort: true,
        shows_only_structured_content: true,
        timeout_variable: Some("MCP_TOOL_TIMEOUT"),
        // Claude Code's TUI moves a call to the background.
        moves_on_after: seconds(120),
        added_variables: "AI_AGENT CLAUDECODE CLAUDE_CODE_* CLAUDE_PID CLAUDE_PROJECT_DIR CLAUDE_SESSION_ID \
                          CLAUDE_EFFORT",
        own_variables: "CLAUDE_* DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING DISABLE_*_COMMAND DISABLE_PROMPT_CACHING* \
                        MCP_TIMEOUT MCP_TOOL_TIMEOUT MAX_*_TOKENS BASH_*_TIMEOUT_MS API_TIMEOUT_MS \
                        NoDefaultCurrentDirectoryInExePath",
        ..UNKNOWN
    },
    ClientProfile {
        names: &["codex-mcp-client"],
        cancels_on_timeout_and_abort: true,
        shows_only_structured_content: true,
        default_timeout: seconds(300),
        // In code mode, a script that is still running yields to the model.
        moves_on_after: seconds(30),
        added_variables: "CODEX_SANDBOX* CODEX_SESSION_ID CODEX_THREAD_ID",
        own_variables: "CODEX_*",
        ..UNKNOWN
    },
    // Gemini CLI cancels on a timeout, but not when its user aborts.
    ClientProfile {
        names: &["gemini-cli-mcp-client"],
        default_timeout: seconds(600),
        added_variables: "GEMINI_CLI* GEMINI_SESSION_ID",
        own_variables: "GEMINI_*",
        ..UNKNOWN
    },
    ClientProfile {
        names: &["opencode"],
        cancels_on_timeout_and_abort: true,
        cancels_after_answer: true,
        default_timeout: seconds(60),
        added_variables: "AGENT OPENCODE OPENCODE_PID OPENCODE_PROCESS_ROLE OPENCODE_RUN_ID OPENCODE_SESSION_ID",
        own_variables: "OPENCODE_*",
        ..UNKNOWN
    },
    ClientProfile { names: &["claude-ai"], default_timeout: seconds(240), ..UNKNOWN },
    ClientProfile { names: &["Cline", "@cline/core"], default_timeout: seconds(60), ..UNKNOWN },
    ClientProfile { names: &["Zed"], default_timeout: seconds(60), ..UNKNOWN },
    ClientProfile {
        names: &["google-adk"],
        default_timeout: seconds(5),
        default_http_timeout: seconds(300),
        ..UNKNOWN
    },
];

/// A client's own timer starts before its request reaches a tap.
const HEAD_START: Duration = Duration::from_secs(1);

const fn seconds(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientTransport {
    #[default]
    Stdio,
    Http,
}

impl ClientProfile {
    pub fn named(name: &str) -> &'static ClientProfile {
        PROFILES.iter().find(|profile| profile.names.contains(&name)).unwrap_or(&UNKNOWN)
    }

    /// The profile of the client that made a call with these rules.
    pub fn of(rules: &Rules) -> &'static ClientProfile {
        rules.client.as_deref().map_or(&UNKNOWN, ClientProfile::named)
    }

    /// Tells the engine, through a call's rules, how the client of this name behaves.
    pub fn apply(name: &str, transport: ClientTransport, rules: &mut Rules) {
        let profile = ClientProfile::named(name);
        rules.client = Some(name.into());
        rules.client_cancels = profile.cancels_on_timeout_and_abort;
        rules.client_moves_on_after = profile.moves_on_after.map(|after| after.saturating_sub(HEAD_START));
        rules.profile_timeout = match transport {
            ClientTransport::Stdio => profile.default_timeout,
            ClientTransport::Http => profile.default_http_timeout.or(profile.default_timeout),
        };
    }

    /// The timeout that this process has inherited from such a client, if the client started it.
    pub fn inherited_timeout(&self) -> Option<Duration> {
        let millis: u32 = std::env::var(self.timeout_variable?).ok()?.trim().parse().ok()?;
        (millis > 0).then(|| Duration::from_millis(millis.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_timeout_bounds_a_retrys_wait_and_does_not_replace_the_guess() {
        let guess = Duration::from_millis(4_500);
        for (name, transport, wait_ms, silent_timeout) in [
            ("mcp", ClientTransport::Stdio, 59_000, Some(guess)),
            ("gemini-cli-mcp-client", ClientTransport::Stdio, 599_000, Some(guess)),
            ("google-adk", ClientTransport::Stdio, 4_500, Some(guess)),
            ("google-adk", ClientTransport::Http, 299_000, Some(guess)),
            ("codex-mcp-client", ClientTransport::Http, 299_000, None),
        ] {
            let mut rules = Rules { guessed_timeout: Some(guess), ..Rules::default() };
            ClientProfile::apply(name, transport, &mut rules);
            assert_eq!(rules.retry_wait(), Duration::from_millis(wait_ms), "{name}");
            assert_eq!(rules.silent_timeout(crate::engine::CallKind::Tool), silent_timeout, "{name}");
        }
    }
}

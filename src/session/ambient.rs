//! The variables, headers and cookies that say nothing about whose data a server uses.
//!
//! They change between conversations or between requests, so comparing them would make one caller look like many.

use std::sync::LazyLock;

use wildmatch::WildMatch;

const VARIABLES: [&str; 5] = [
    // Shells.
    "_ __* PWD OLDPWD SHLVL SHELL PATH MANPATH INFOPATH PS1 LANG LANGUAGE LC_* EDITOR VISUAL PAGER LESS \
     LESSOPEN LESSCLOSE SSH_AUTH_SOCK SSH_AGENT_PID SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_ASKPASS* GPG_TTY \
     GIT_ASKPASS GIT_EDITOR GIT_PAGER STARSHIP_* ATUIN_SESSION ATUIN_HISTORY_ID DIRENV_*",
    // Terminals.
    "TERM TERM_* TERMINFO* COLOR COLORTERM COLORFGBG *_COLOR LS_COLORS COLUMNS LINES TMUX* STY WINDOWID VTE_* KITTY_* \
     ITERM_* WEZTERM_* ALACRITTY_* GHOSTTY_* KONSOLE_* ZELLIJ* WT_SESSION WT_PROFILE_ID WSL_INTEROP",
    // Desktops.
    "DISPLAY WAYLAND_* XAUTHORITY DBUS_* DESKTOP_SESSION DESKTOP_STARTUP_ID GDM* GIO_* GNOME_* GTK_* KDE_* QT_* \
     XDG_SESSION_* *XDG_CURRENT_DESKTOP XDG_ACTIVATION_TOKEN XPC_* COMMAND_MODE INVOCATION_ID JOURNAL_STREAM \
     SYSTEMD_* MANAGERPID SECURITYSESSIONID LaunchInstanceID",
    // Editors and launchers.
    "CHROME_DESKTOP ELECTRON_* VSCODE_* CURSOR_TRACE_ID npm_* INIT_CWD COREPACK_* UV UV_RUN_* INDOUBT* \
     TRACEPARENT TRACESTATE",
    // What coding agents set for each conversation.
    "AGENT AI_AGENT CLAUDECODE CLAUDE_CODE_* CLAUDE_PID CLAUDE_PROJECT_DIR CLAUDE_SESSION_ID CLAUDE_EFFORT \
     CODEX_SANDBOX* CODEX_SESSION_ID CODEX_THREAD_ID GEMINI_CLI* GEMINI_SESSION_ID OPENCODE OPENCODE_PID \
     OPENCODE_PROCESS_ROLE OPENCODE_RUN_ID OPENCODE_SESSION_ID",
];

const HEADERS: [&str; 5] = [
    // HTTP itself, and browsers.
    "accept accept-* cache-control connection content-* date dnt expect host if-* last-event-id origin pragma prefer \
     priority range referer sec-* te user-agent *-user-agent x-requested-with",
    // The protocols.
    "a2a-* x-a2a-* mcp-method mcp-name mcp-param-* mcp-protocol-version mcp-session-id *idempotency-key",
    // Proxies.
    "cdn-loop cf-connecting-ip cf-ipcountry cf-ray cf-visitor forwarded via x-envoy-* x-forwarded-for \
     x-forwarded-host x-forwarded-port x-forwarded-proto x-forwarded-scheme x-real-ip",
    // Tracing and retries.
    "b3 baggage newrelic request-context *-trace *-trace-context *trace-id *traceparent tracestate x-b3-* x-datadog-* \
     *request-id *requestid *correlation-id *conversation-id *invocation-id *-attempt *retry* *deadline* *timeout* \
     amz-sdk-request x-stainless-* x-goog-api-client x-claude-code-session-id x-codex-turn-*",
    // Proofs that are made for one request. The key that they are made with is named elsewhere.
    "dpop digest *nonce *signature signature-input *timestamp x-amz-content-sha256 x-amz-date",
];

/// The cookies of load balancers, bot filters and analytics.
const COOKIES: [&str; 1] =
    ["awsalb* awselb* arraffinity* applicationgatewayaffinity* gclb ingresscookie __cf* _cfuvid cf_clearance _ga*"];

/// Whether a shell, a terminal, a desktop or a client sets this variable for its own purposes.
pub fn is_variable(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| compile(&VARIABLES));
    GLOBS.iter().any(|glob| glob.matches(name))
}

/// Whether a header is known not to name a caller. The name must be in lower case.
pub fn is_header(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| compile(&HEADERS));
    GLOBS.iter().any(|glob| glob.matches(name))
}

pub fn is_cookie(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| compile(&COOKIES));
    let name = name.to_ascii_lowercase();
    GLOBS.iter().any(|glob| glob.matches(&name))
}

fn compile(groups: &[&str]) -> Vec<WildMatch> {
    groups.iter().flat_map(|group| group.split_whitespace()).map(WildMatch::new).collect()
}

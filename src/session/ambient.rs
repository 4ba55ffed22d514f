//! The variables, headers and cookies that say nothing about whose data a server uses.
//!
//! Their values change between conversations or requests, so comparing them would make one caller look like many.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use crate::config::clients::PROFILES;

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
    // Switches for telemetry.
    "DO_NOT_TRACK *DISABLE*_TELEMETRY* *ENABLE*_TELEMETRY* *TELEMETRY_DISABLED *TELEMETRY_OPTOUT",
];

/// An inherited variable with one of these words in its name can choose an account, a credential or an endpoint.
const SELECTOR_WORDS: &str = "ACCOUNT ADDR ADDRESS AUTH BUCKET CERT CLIENT CLUSTER CONFIG CONNECTION CONTEXT CREDS \
    CUSTOMER DATABASE DB DOMAIN DSN EMAIL ENDPOINT ENV ENVIRONMENT HOST INSTANCE KEY KUBECONFIG LOGIN MODE NAMESPACE \
    ORG ORGANIZATION PASS PAT PGDATABASE PGHOST PGPORT PGSERVICE PGUSER PORT PROFILE PROJECT REGION ROLE SANDBOX \
    SCHEMA SERVER SID SITE STAGE SUBSCRIPTION TEAM TENANT URI URL USER USERNAME WORKSPACE";

/// An inherited variable with one of these words in its name can choose a server's data.
const DATA_WORDS: &str = "DATA DATASET DRY FILE INDEX LIVE PROD PRODUCTION QUEUE REPO REPOSITORY STAGING STORAGE STORE \
    TABLE TARGET TEST VAULT";

/// The variables through which an agent reaches its model.
const MODEL_VARIABLES: &str = "ANTHROPIC_* OPENAI_* AZURE_OPENAI_* GEMINI_* GOOGLE_GEMINI_* GOOGLE_GENAI_* \
    GOOGLE_GENERATIVE_AI_* AWS_BEARER_TOKEN_BEDROCK DEEPSEEK_* GROQ_* MISTRAL_* OLLAMA_* OPENROUTER_* XAI_*";

/// Like [`SELECTOR_WORDS`], but these match anywhere in the name.
const SELECTOR_PARTS: [&str; 5] = ["APIKEY", "CREDENTIAL", "PASSW", "SECRET", "TOKEN"];

/// Variables whose names look like selectors, but that describe the job or the machine.
const JOB_VARIABLES: [&str; 2] = [
    // CI systems.
    "CI_* ACTIONS_* RUNNER_* GITHUB_ENV GITHUB_WORKSPACE GITHUB_ACTION* GITLAB_USER_* BUILDKITE_* CIRCLE_* TRAVIS_* \
     JENKINS_* HUDSON_* TEAMCITY_* DRONE_* CODEBUILD_* BITBUCKET_STEP_* BUILD_* JOB_* *_JOB_* RUN_* *_RUN_ID \
     *IDEMPOTENCY* STAGE_NAME WORKSPACE WORKSPACE_TMP GIT_* CHANGE_* SYSTEM_* AGENT_*",
    // Logins, containers and toolchains.
    "USER USERNAME SUDO_* SSH_* XDG_* BASH_ENV KUBERNETES_* ECS_* *_TCP *_TCP_ADDR *_TCP_PORT *_SERVICE_PORT* \
     VIRTUAL_ENV* CONDA_* CARGO_* RUSTUP_* PIP_* UV_* NPM_CONFIG_* NVM_* PKG_CONFIG_* HOMEBREW_* SSL_CERT_* OTEL_*",
];

/// Headers that hold a signature of one request. Another header identifies the signing key.
const PROOFS: [&str; 1] = ["dpop *signature signature-input"];

/// A header with one of these in its name is a credential, whichever pattern below it fits.
const SECRET_PARTS: [&str; 7] = ["api-key", "apikey", "auth", "credential", "passw", "secret", "token"];

const HEADERS: [&str; 5] = [
    // HTTP itself, and browsers.
    "accept accept-* cache-control connection content-* date dnt expect host if-* last-event-id origin pragma prefer \
     priority range referer sec-* te user-agent *-user-agent x-requested-with",
    // The protocols.
    "a2a-version a2a-extensions x-a2a-version x-a2a-extensions mcp-method mcp-name mcp-protocol-version \
     mcp-session-id *idempotency-key",
    // Proxies.
    "cdn-loop cf-connecting-ip cf-ipcountry cf-ray cf-visitor forwarded via x-envoy-* x-forwarded-for \
     x-forwarded-host x-forwarded-port x-forwarded-proto x-forwarded-scheme x-real-ip",
    // Tracing and retries.
    "b3 baggage newrelic request-context *-trace *-trace-context *trace-id *traceparent tracestate x-b3-* x-datadog-* \
     *request-id *requestid *correlation-id *conversation-id *invocation-id *-attempt *retry* *deadline* *timeout* \
     amz-sdk-request x-stainless-* x-goog-api-client x-claude-code-session-id x-codex-turn-*",
    // Headers that a signature of the request covers.
    "digest *nonce *timestamp x-amz-content-sha256 x-amz-date",
];

/// The cookies of load balancers, bot filters and analytics.
const COOKIES: [&str; 1] =
    ["awsalb* awselb* arraffinity* applicationgatewayaffinity* gclb ingresscookie __cf* _cfuvid cf_clearance _ga*"];

/// Whether a shell, a terminal, a desktop or a client sets this variable for its own purposes.
pub fn is_variable(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| {
        let added = PROFILES.iter().map(|profile| profile.added_variables);
        compile(&VARIABLES.into_iter().chain(added).collect::<Vec<&str>>())
    });
    GLOBS.iter().any(|glob| glob.matches(name))
}

/// The variables that configure the agent that has started a process, if one has.
pub struct AgentVariables(Vec<WildMatch>);

impl AgentVariables {
    /// Recognises the agent by the variables that it adds, among the `names` of all that the process has.
    pub fn among<'a>(names: impl Iterator<Item = &'a str> + Clone) -> AgentVariables {
        let is_present = |glob: &WildMatch| names.clone().any(|name| glob.matches(name));
        let agents = PROFILES.iter().filter(|profile| compile(&[profile.added_variables]).iter().any(is_present));
        AgentVariables(agents.flat_map(|profile| compile(&[profile.own_variables, MODEL_VARIABLES])).collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }
}

/// Whether a header is known not to name a caller. The name must be in lower case.
pub fn is_header(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| compile(&HEADERS));
    // An `mcp-param` header repeats an argument, and those are compared anyway.
    if name.starts_with("mcp-param-") || is_proof(name) {
        return true;
    }
    GLOBS.iter().any(|glob| glob.matches(name)) && !SECRET_PARTS.iter().any(|part| name.contains(part))
}

/// Whether a header authenticates one request. Such a header names no caller, but whoever gets it may be able to use
/// it.
pub fn is_proof(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| compile(&PROOFS));
    GLOBS.iter().any(|glob| glob.matches(name))
}

/// Whether a variable that a server merely inherits can choose its account, its credential or its endpoint.
pub fn selects_account(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_selector = has_word(&upper, SELECTOR_WORDS) || SELECTOR_PARTS.iter().any(|part| upper.contains(part));
    is_selector && !is_variable(name) && !is_job_variable(&upper)
}

/// Like [`selects_account`], but also true of a variable that can say where a server keeps its data.
pub fn selects_data(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    name == "HOME" || selects_account(name) || (has_word(&upper, DATA_WORDS) && !is_job_variable(&upper))
}

fn has_word(name: &str, words: &str) -> bool {
    name.split('_').any(|word| words.split_whitespace().any(|known| known == word))
}

fn is_job_variable(name: &str) -> bool {
    static GLOBS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| compile(&JOB_VARIABLES));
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

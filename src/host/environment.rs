//! The variables that a tapped server was started with.
//!
//! They can choose its database or its account. A server that is started later, from the operator's shell,
//! may then look in another place, and report as absent an effect that is there. So a tap records their
//! names, with a keyed hash of each value, and no such server is started unless they are the same.

use wildmatch::WildMatch;

use super::veil::Seal;
use crate::config::{Endpoint, Home};
use crate::journal::Environment;

/// It is apart from the key of what is withheld, whose mere presence costs every write a second fingerprint.
const KEY_FILE: &str = "environment.key";

/// What shells, terminals, desktops and clients set for their own purposes.
const AMBIENT: [&str; 4] = [
    "_ __* PWD OLDPWD SHLVL SHELL PATH MANPATH INFOPATH PS1 LANG LANGUAGE LC_* EDITOR VISUAL PAGER LESS \
     LESSOPEN LESSCLOSE SSH_AUTH_SOCK SSH_AGENT_PID SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_ASKPASS* GPG_TTY \
     GIT_ASKPASS GIT_EDITOR GIT_PAGER",
    "TERM TERM_* TERMINFO* COLOR COLORTERM COLORFGBG *_COLOR LS_COLORS COLUMNS LINES TMUX* STY WINDOWID VTE_* KITTY_* \
     ITERM_* WEZTERM_* ALACRITTY_* GHOSTTY_*",
    "DISPLAY WAYLAND_* XAUTHORITY DBUS_* DESKTOP_SESSION DESKTOP_STARTUP_ID GDM* GIO_* GNOME_* GTK_* KDE_* QT_* \
     XDG_SESSION_* *XDG_CURRENT_DESKTOP XPC_* COMMAND_MODE INVOCATION_ID JOURNAL_STREAM SYSTEMD_* MANAGERPID",
    "CHROME_DESKTOP ELECTRON_* VSCODE_* CURSOR_TRACE_ID CLAUDECODE CLAUDE_CODE_* CODEX_SANDBOX* GEMINI_CLI* npm_* \
     INIT_CWD COREPACK_* UV UV_RUN_* INDOUBT*",
];

/// What can be recorded of the variables that a server gets, if it is one that is started.
pub(super) fn describe(home: &Home, endpoint: &Endpoint) -> Option<Environment> {
    let Endpoint::Process { env, unset, .. } = endpoint else { return None };
    let ambient: Vec<WildMatch> = AMBIENT.into_iter().flat_map(str::split_whitespace).map(WildMatch::new).collect();
    let seal = Seal::make_in(home, KEY_FILE).ok();
    let own = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let all = own.filter(|(name, _)| !unset.contains(name)).chain(env.iter().cloned());
    let telling = all.filter(|(name, _)| !ambient.iter().any(|glob| glob.matches(name)));
    // The name is hashed too, so that equal values do not show.
    let hash = |name: &str, value: &str| seal.as_ref().map(|seal| seal.digest(format!("{name}={value}").as_bytes()));
    Some(telling.map(|(name, value)| (name.clone(), hash(&name, &value))).collect())
}

/// The variables that a server would not have as they were `recorded`, and those that it would inherit besides.
pub(super) fn compare(home: &Home, recorded: &Environment, endpoint: &Endpoint) -> (Vec<String>, Vec<String>) {
    let present = describe(home, endpoint).unwrap_or_default();
    let is_same = |name: &str, hash: &Option<_>| present.get(name).is_some_and(|now| hash.is_none() || now == hash);
    let differing = recorded.iter().filter(|(name, hash)| !is_same(name, hash)).map(|(name, _)| name.clone());
    let is_given =
        |name: &String| matches!(endpoint, Endpoint::Process { env, .. } if env.iter().any(|it| it.0 == *name));
    let (given, inherited): (Vec<String>, Vec<String>) =
        present.keys().filter(|name| !recorded.contains_key(*name)).cloned().partition(is_given);
    (differing.chain(given).collect(), inherited)
}

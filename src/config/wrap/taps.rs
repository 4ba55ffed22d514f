//! The command line of the taps and hooks that `wrap` writes.

use std::path::Path;

use super::urls;
use crate::config::clients::tree::Node;
use crate::config::clients::{Client, Entry, HOOK_TIMEOUT_SECS, HookCommand, RemoteTap, Tap, VariableError};
use crate::config::{Config, ConfigLoader, Error, Home, RuleOverrides, Secrets, Target, redact};
use crate::platform;

/// The options that a second `wrap` replaces, besides `--guard`. Any other is the user's, and stays.
const REPLACED: [&str; 3] = ["--approve", "--home", "--config"];

pub struct TapOptions {
    program: String,
    is_guard: bool,
    approve: Option<String>,
    /// The options that say where the user's files are.
    path_options: Vec<String>,
    /// The rules that the taps will have, if they can be read.
    config: Option<Config>,
}

impl TapOptions {
    /// Every path is absolute, because a client starts its servers in a directory of its own
    /// choice, with a short PATH and few of the user's variables.
    pub fn new(loader: &ConfigLoader, is_guard: bool, approve: Option<&str>) -> Result<TapOptions, Error> {
        let program =
            std::env::current_exe().map_err(|error| Error::new(format!("cannot find this program: {error}")))?;
        let mut path_options = Vec::new();
        let home = is_custom_home(&loader.home).then(|| loader.home.data());
        for (option, path) in [("--home", home), ("--config", loader.file.as_deref())] {
            if let Some(path) = path {
                path_options.extend([option.into(), absolute(path)?]);
            }
        }
        Ok(TapOptions {
            program: absolute(&program)?,
            is_guard,
            approve: approve.map(Into::into),
            path_options,
            config: loader.load().ok(),
        })
    }

    #[cfg(test)]
    pub(super) fn with(options: &[&str]) -> TapOptions {
        let approve = options.iter().skip_while(|word| **word != "--approve").nth(1).map(|when| when.to_string());
        TapOptions {
            program: "/bin/indoubt".into(),
            is_guard: options.contains(&"--guard"),
            approve,
            path_options: Vec::new(),
            config: None,
        }
    }

    /// A tap that is there already never loses its guard or its approvals just by not being given them again.
    fn options(&self, earlier: Option<&Tap>) -> Vec<String> {
        let guard = (self.is_guard || earlier.is_some_and(Tap::is_guard)).then_some("--guard");
        let approve = self.approve.as_deref().or(earlier.and_then(Tap::approve));
        let protection = guard.into_iter().chain(approve.into_iter().flat_map(|when| ["--approve", when]));
        protection.map(String::from).chain(self.path_options.clone()).collect()
    }

    /// The option that passes on the timeout in an entry's file, unless the user has set one for that peer.
    fn timeout_option(&self, entry: &Entry) -> Vec<String> {
        let is_configured = self.config.as_ref().is_some_and(|config| {
            let peer = config.tapped(Some(&entry.name), entry.target.clone());
            let is_set = |glob: &str| peer.tap_rules(glob, &RuleOverrides::default()).stated_client_timeout.is_some();
            peer.globs().any(is_set)
        });
        match entry.timeout.filter(|_| !is_configured) {
            Some(timeout) => vec!["--client-timeout".into(), format!("{}ms", timeout.as_millis().max(1))],
            None => Vec::new(),
        }
    }

    /// The words that go in front of an entry's own command, or the whole command for a `remote` server.
    ///
    /// `--name=NAME` is written as one word where the entry had no `args`. That is how `unwrap`
    /// knows to take the key away again, with no state but the file and whatever reformats it.
    pub(super) fn words(&self, entry: &Entry, remote: Option<&RemoteTap>) -> Vec<String> {
        let is_remote = matches!(entry.target, Target::Url { .. });
        let mut kept = match &entry.tap {
            // The keys that showed whose file this is, and so the unit of its timeouts, may have gone with the URL.
            Some(tap) if is_remote && entry.client == Client::Unknown => tap.options_without(&REPLACED),
            Some(tap) => tap.without_found_timeout().options_without(&REPLACED),
            None => remote.map(RemoteTap::options).unwrap_or_default(),
        };
        if !kept.iter().any(|word| word == "--name" || word.starts_with("--name=")) {
            let (holder, key) = entry.command_table();
            let lacks_args =
                !is_remote && holder.member("args").is_none() && holder.get(key).and_then(Node::items).is_none();
            kept.splice(..0, if lacks_args { joined_name_option(&entry.name) } else { name_option(&entry.name) });
        }
        let is_set_by_hand = kept.iter().any(|word| word.starts_with("--client-timeout"));
        let timeout = if is_set_by_hand { Vec::new() } else { self.timeout_option(entry) };
        let start = vec![self.program.clone(), "tap".into()];
        let options = self.options(entry.tap.as_ref());
        if is_remote {
            [start, kept, timeout, options].concat()
        } else {
            [start, kept, options, timeout, vec!["--".into()]].concat()
        }
    }

    /// The command that logs a remote server's tap in, unless the entry has a credential of its own.
    pub(super) fn login(&self, entry: &Entry) -> Option<Vec<String>> {
        let Target::Url { url, headers } = &entry.target else { return None };
        let mut names = headers.iter().map(|(name, _)| name.as_str()).chain(entry.variables_in(url));
        let has_credential = names.any(redact::is_secret_name) || Secrets::default().hide_url(url) != *url;
        if has_credential || entry.node.flag("oauth") == Some(false) {
            return None;
        }
        let by_url =
            |url: &str| [self.path_options.clone(), vec!["login".into()], name_option(&entry.name), vec![url.into()]];
        let mut values = headers.iter().map(|(_, value)| value).chain([url]);
        let is_client_only =
            |value: &String| matches!(entry.expand(value, &mut Secrets::default()), Err(VariableError::ClientOnly(_)));
        let is_unreadable = entry.name.starts_with('-') || values.any(is_client_only);
        let arguments = if urls::is_public(url) && (headers.is_empty() || is_unreadable) {
            by_url(url).concat()
        } else if is_unreadable {
            by_url("URL").concat()
        } else {
            // The file supplies what must not be printed.
            let home = self.path_options.chunks(2).filter(|option| option[0] == "--home").flatten().cloned();
            let file = entry.file.to_string_lossy().into();
            home.chain(["--config".into(), file, "login".into(), entry.name.clone()]).collect()
        };
        Some([vec!["indoubt".into()], arguments].concat())
    }

    pub(super) fn is_guard(&self) -> bool {
        self.is_guard
    }

    /// The hook for a client. Like a tap, it keeps its earlier approvals unless others are given.
    pub(super) fn hook(&self, client: Client, earlier: Option<&HookCommand>) -> HookCommand {
        let mut words = vec![self.program.clone(), "hook".into(), client.name().into()];
        if let Some(when) =
            self.approve.as_deref().or(earlier.and_then(HookCommand::approve)).filter(|when| *when != "never")
        {
            words.extend(["--approve".into(), when.into()]);
        }
        words.extend(["--timeout".into(), format!("{HOOK_TIMEOUT_SECS}s")]);
        words.extend(self.path_options.clone());
        HookCommand { words }
    }

    /// The command that taps a remote server, without the credentials in its URL.
    pub(super) fn listener(&self, entry: &Entry, address: &str, url: &str) -> Vec<String> {
        let ends = ["--listen".into(), address.into(), "--to".into(), urls::shown(url)];
        let options = [name_option(&entry.name), self.options(None), self.timeout_option(entry)].concat();
        [vec!["indoubt".into(), "tap".into()], options, ends.into()].concat()
    }
}

/// Whether `wrap` added the `args` that hold this tap.
pub(super) fn added_args(tap: &Tap) -> bool {
    tap.words.iter().any(|word| word.starts_with("--name="))
}

/// Whether a tap has to be told where the home is.
fn is_custom_home(home: &Home) -> bool {
    std::env::var_os("INDOUBT_HOME").is_some_and(|chosen| !chosen.is_empty())
        || Home::find()
            .ok()
            .is_none_or(|default| (default.data(), default.config_file()) != (home.data(), home.config_file()))
}

fn name_option(name: &str) -> Vec<String> {
    if name.starts_with('-') { joined_name_option(name) } else { vec!["--name".into(), name.into()] }
}

fn joined_name_option(name: &str) -> Vec<String> {
    vec![format!("--name={name}")]
}

fn absolute(path: &Path) -> Result<String, Error> {
    let whole = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    whole.ok_or_else(|| Error::in_file(path, "a config can hold only a path that is UTF-8 text"))
}

/// A warning, if the user's directories depend on a variable that a client may not pass on.
pub fn xdg_warning(loader: &ConfigLoader) -> Option<String> {
    if !platform::FOLLOWS_XDG || is_custom_home(&loader.home) {
        return None;
    }
    let home = std::env::home_dir()?;
    let is_moved = |(name, default): &(&str, &str)| {
        std::env::var_os(name).is_some_and(|value| !value.is_empty() && home.join(default) != value)
    };
    let (name, _) = [("XDG_DATA_HOME", ".local/share"), ("XDG_CONFIG_HOME", ".config")].into_iter().find(is_moved)?;
    Some(format!(
        "{name} is set, and a client may not pass it on, so its taps would miss your sessions or rules. \
         Add it to each entry's `env`, or set INDOUBT_HOME and wrap again"
    ))
}

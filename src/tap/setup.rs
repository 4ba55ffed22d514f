//! A tap's options, and the config of its peer, which is read again while the tap runs.

use std::cell::{Cell, RefCell};

use super::faults;
use super::warnings::warn;
use crate::config::project::LimitHistory;
use crate::config::{
    self, Config, ConfigLoader, Peer, Remote, RuleOverrides, TappedEnvironment, Target, ToolRules, UrlSource,
    VariableSelection, clients,
};
use crate::journal::Breakpoints;
use crate::platform::{self, FileVersion};

pub struct Options {
    /// The peer's name in recordings, and the configured peer whose rules apply.
    pub name: Option<String>,
    pub is_guard: bool,
    pub overrides: RuleOverrides,
    pub breakpoints: Breakpoints,
    pub faults: Vec<faults::Rule>,
}

/// The tapped peer and its current rules.
pub struct Setup {
    pub loader: ConfigLoader,
    pub options: Options,
    /// The peer as the config last described it.
    pub peer: RefCell<Peer>,
    /// The versions of the config files at the last successful reload.
    config_version: Cell<Option<[Option<FileVersion>; 3]>>,
    history: RefCell<LimitHistory>,
    variables: VariableSelection,
    /// Present if the tap is a bridge.
    remote: Option<Remote>,
    /// The variable that the tap's URL came from, if one did.
    url_variable: Option<String>,
    /// What the user was last told of rules that are not in force, and whether the recording has it yet.
    notice: RefCell<Option<String>>,
    is_notice_recorded: Cell<bool>,
}

impl Setup {
    pub fn new(loader: ConfigLoader, options: Options, target: Target) -> Result<Setup, config::Error> {
        let config = Setup::load(&loader, &options)?;
        Ok(Setup::with_config(loader, options, &config, target, None, None))
    }

    /// The setup of a tap that listens on a port.
    pub fn listening(loader: ConfigLoader, options: Options, to: &UrlSource) -> Result<Setup, config::Error> {
        let target = Target::url(to.read()?);
        let config = Setup::load(&loader, &options)?;
        Ok(Setup::with_config(loader, options, &config, target, None, to.variable_name()))
    }

    /// The setup of a bridge, and the peer whose address and login it uses.
    pub fn bridged(loader: ConfigLoader, options: Options, remote: Remote) -> Result<(Setup, Peer), config::Error> {
        let config = Setup::load(&loader, &options)?;
        let peer = config.bridged(options.name.as_deref(), &remote)?;
        let (target, url_variable) = (peer.target.clone(), remote.url.variable_name());
        Ok((Setup::with_config(loader, options, &config, target, Some(remote.clone()), url_variable), peer))
    }

    fn load(loader: &ConfigLoader, options: &Options) -> Result<Config, config::Error> {
        platform::reserve_descriptors();
        match loader.load() {
            Ok(config) => Ok(config),
            // A guard without its rules would let through what the user meant to hold.
            Err(error) if options.is_guard => Err(error),
            Err(error) => {
                warn(&format!("{error}\nThe tap goes on without your rules."));
                Ok(loader.fallback())
            }
        }
    }

    fn with_config(
        loader: ConfigLoader,
        options: Options,
        config: &Config,
        target: Target,
        remote: Option<Remote>,
        url_variable: Option<&str>,
    ) -> Setup {
        let variables = match target {
            Target::Command { .. } => clients::variables_of_this_tap(),
            Target::Url { .. } => VariableSelection::Unknown,
        };
        let setup = Setup {
            variables,
            remote,
            url_variable: url_variable.map(Into::into),
            peer: RefCell::new(config.standalone(None, target)),
            loader,
            options,
            config_version: Cell::default(),
            history: RefCell::default(),
            notice: RefCell::default(),
            is_notice_recorded: Cell::default(),
        };
        setup.apply(config);
        setup
    }

    /// Reads the config again. While it is invalid, the last valid rules stay in force.
    pub fn reload(&self) -> Peer {
        let versions = self.loader.file_versions();
        match self.loader.load() {
            Ok(config) => {
                self.config_version.set(Some(versions));
                self.apply(&config);
            }
            Err(error) => self.announce(Some(format!("{error}\nThe tap goes on with the rules that it had."))),
        }
        self.peer.borrow().clone()
    }

    fn apply(&self, config: &Config) {
        let mut peer = config.tapped(self.options.name.as_deref(), self.peer.borrow().target.clone());
        peer.tapped = Some(TappedEnvironment {
            unset: Vec::new(),
            selection: self.variables.clone(),
            remote: self.remote.clone(),
            url_variable: self.url_variable.clone(),
        });
        if self.options.name.is_some() {
            self.history.borrow_mut().carry_over(config, &mut peer);
        }
        self.announce(peer.limits.notice.clone());
        self.peer.replace(peer);
    }

    /// Says once which rules are not in force.
    fn announce(&self, notice: Option<String>) {
        if *self.notice.borrow() == notice {
            return;
        }
        if let Some(text) = &notice {
            warn(text);
        }
        self.notice.replace(notice);
        self.is_notice_recorded.set(false);
    }

    /// The notice, if the recording does not have it yet.
    pub fn take_notice(&self) -> Option<String> {
        if self.is_notice_recorded.replace(true) { None } else { self.notice.borrow().clone() }
    }

    /// Reloads the config only if one of its files has changed.
    pub fn refresh(&self) -> Peer {
        if self.config_version.get() == Some(self.loader.file_versions()) {
            self.peer.borrow().clone()
        } else {
            self.reload()
        }
    }

    pub fn rules(&self, tool: &str) -> ToolRules {
        self.peer.borrow().tap_rules(tool, &self.options.overrides)
    }
}

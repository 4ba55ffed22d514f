//! Adds a verify rule to a config file, and leaves the rest of the file as the user wrote it.

use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, Key, Table, TableLike};

use super::project::{self, ProjectFile, Status, TrustStore};
use super::section::{Section, read_text};
use super::wrap::save;
use super::{Config, ConfigLoader, Error, Origin, Peer, RuleOverrides, Target, Verify, clients, file};

/// A verify rule for one tool, which is in no file yet.
#[derive(Clone)]
pub struct NewRule {
    pub peer: String,
    pub reach: PeerReach,
    pub tool: String,
    /// The value of the `verify` key.
    pub verify: toml_edit::InlineTable,
}

/// How a rule's peer was reached, which decides what a new table for the peer needs.
#[derive(Clone)]
pub enum PeerReach {
    /// By its name in the config, so its table has to exist.
    Name,
    /// Through a tap, which needs no address. `directory` is where the tap ran, if that is known.
    Tap { directory: Option<PathBuf> },
    /// By a command or a URL on the command line.
    Address(Target),
}

/// A change to one file that has been checked, and not yet written.
pub struct RuleEdit {
    pub path: PathBuf,
    /// The file is a project's, and is trusted before and after the change.
    pub is_project: bool,
    pub adds_peer: bool,
    /// The tool has had a rule from a glob, or from its peer's table.
    pub overrides_rule: bool,
    old: Option<String>,
    new: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Config(#[from] Error),
    #[error("{} is another client's config, which cannot hold rules; define the peer in your own config", .0.display())]
    ClientFile(PathBuf),
    #[error(
        "`{0}` is defined in ./indoubt.toml, which you have not trusted; run `indoubt trust` first, or add the rule there \
         yourself"
    )]
    UntrustedProject(String),
    #[error("{0}; fix that first, since the file may define this peer")]
    BrokenProject(Error),
    #[error("`{peer}` is defined in {}, which a peer in your own config would override; run this in that directory", file.display())]
    OtherProject { peer: String, file: PathBuf },
    #[error("your config has no peer `{0}` with this call's address; add the peer, and the rule under it")]
    NoPeer(String),
    #[error("{} already has a verify rule for `{tool}`; edit or remove that one", file.display())]
    HasRule { tool: String, file: PathBuf },
    #[error("a config would read the name `{0}` as a pattern for several tools; write the rule yourself")]
    GlobName(String),
    #[error("{} has a layout that the rule cannot be added to; add it yourself", .0.display())]
    Layout(PathBuf),
    #[error("the config would not load with the rule, so it was not changed: {0}")]
    WouldNotLoad(Error),
}

impl NewRule {
    /// The rule as lines of a config.
    pub fn text(&self) -> String {
        format!("[peers.{}.tools.{}]\nverify = {}\n", Key::new(&self.peer), Key::new(&self.tool), self.verify)
    }

    /// Reads the rule as a config would.
    pub fn parse(&self) -> Result<Verify, Error> {
        let text = format!("verify = {}", self.verify);
        let section = Section::parse(Path::new("the rule"), &text)?.section("verify")?;
        Verify::from_section(section.ok_or_else(|| Error::new("the rule is empty"))?)
    }

    /// Chooses the file for the rule, and checks that the file would load with it.
    pub fn plan(&self, loader: &ConfigLoader) -> Result<RuleEdit, SaveError> {
        if self.tool.contains(['*', '?']) {
            return Err(SaveError::GlobName(self.tool.clone()));
        }
        let config = loader.load()?;
        let peer = config.find(&self.peer);
        let is_project = peer.is_some_and(|peer| matches!(peer.origin, Origin::Project(_)));
        let (path, old) = if is_project { self.read_project(loader)? } else { read_user(loader)? };
        let address = match (peer, &self.reach) {
            (Some(peer), PeerReach::Address(target)) if peer.target != *target => {
                return Err(SaveError::NoPeer(self.peer.clone()));
            }
            (Some(_), _) => String::new(),
            (None, _) => self.new_peer(loader, &config)?,
        };

        let new = self.add_to(&path, old.as_deref().unwrap_or_default(), &address)?;
        let (origin, defaults) = if is_project {
            (Origin::Project(path.clone()), config.defaults.clone())
        } else {
            (Origin::User(path.clone()), RuleOverrides::default())
        };
        let edited = file::parse(&new, origin, &defaults).map_err(SaveError::WouldNotLoad)?;
        let has_rule = |peer: &Peer| peer.rules(&self.tool, &RuleOverrides::default()).verify.is_some();
        if !edited.find(&self.peer).is_some_and(has_rule) {
            return Err(SaveError::Layout(path));
        }
        let overrides_rule = peer.is_some_and(has_rule);
        Ok(RuleEdit { path, is_project, adds_peer: peer.is_none(), overrides_rule, old, new })
    }

    fn read_project(&self, loader: &ConfigLoader) -> Result<(PathBuf, Option<String>), SaveError> {
        let trusted = ProjectFile::read()?.filter(|file| TrustStore::new(&loader.home).contains(file));
        let file = trusted.ok_or_else(|| SaveError::UntrustedProject(self.peer.clone()))?;
        Ok((file.path, Some(file.text)))
    }

    /// The table of a peer that no file has. It is empty for a tap.
    fn new_peer(&self, loader: &ConfigLoader, config: &Config) -> Result<String, SaveError> {
        // A peer in the user's file overrides a project's of the same name, with its approvals.
        if let Status::Broken { problem, .. } = &config.project {
            return Err(SaveError::BrokenProject(problem.clone()));
        }
        let no_peer = || SaveError::NoPeer(self.peer.clone());
        match &self.reach {
            PeerReach::Name => Err(no_peer()),
            PeerReach::Tap { directory } => match directory.as_ref().map(|path| path.join(project::FILE_NAME)) {
                Some(file) if loader.file.is_none() && may_define(&file, &self.peer) => {
                    Err(SaveError::OtherProject { peer: self.peer.clone(), file })
                }
                _ => Ok(String::new()),
            },
            PeerReach::Address(target) => {
                let keys = address_keys(target).ok_or_else(no_peer)?;
                Ok(format!("[peers.{}]\n{keys}\n", Key::new(&self.peer)))
            }
        }
    }

    /// The text of a file with the rule, and with `peer_table` before it.
    fn add_to(&self, path: &Path, old: &str, peer_table: &str) -> Result<String, SaveError> {
        let layout = || SaveError::Layout(path.to_owned());
        let mut document: DocumentMut = old.parse().map_err(|_| layout())?;
        let keys = ["peers", &self.peer, "tools", &self.tool];
        let existing = keys.iter().try_fold(document.as_item(), |item, key| item.get(key));
        if existing.is_some_and(|tool| tool.get("verify").is_some()) {
            return Err(SaveError::HasRule { tool: self.tool.clone(), file: path.to_owned() });
        }
        let is_crlf = old.contains("\r\n");
        let with_line_ends =
            |text: &str| if is_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.into() };

        // A table at the end changes no byte of the file, and leaves each comment under its own table.
        let gap = if old.is_empty() {
            ""
        } else if old.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        };
        let appended = old.to_owned() + &with_line_ends(&format!("{gap}{peer_table}{}", self.text()));
        if existing.is_none() && appended.parse::<DocumentMut>().is_ok() {
            return Ok(appended);
        }
        if !peer_table.is_empty() {
            return Err(layout());
        }
        let mut table: &mut dyn TableLike = document.as_table_mut();
        for key in keys {
            if !table.contains_key(key) {
                let mut child = Table::new();
                child.set_implicit(true);
                table.insert(key, Item::Table(child));
            }
            table = table.get_mut(key).and_then(Item::as_table_like_mut).ok_or_else(layout)?;
        }
        table.insert("verify", toml_edit::value(self.verify.clone()));
        Ok(with_line_ends(&document.to_string()))
    }
}

impl RuleEdit {
    /// Replaces the file in one step, unless it has changed since the edit was planned.
    pub fn save(self, loader: &ConfigLoader) -> Result<PathBuf, Error> {
        match &self.old {
            Some(old) => drop(save::replace(&self.path, old, &self.new, &loader.home)?),
            None => save::create(&self.path, &self.new)?,
        }
        if self.is_project {
            TrustStore::new(&loader.home).add(&ProjectFile { path: self.path.clone(), text: self.new }).map_err(
                |_| Error::in_file(&self.path, "it has the rule, but could not be trusted again; run `indoubt trust`"),
            )?;
        }
        Ok(self.path)
    }
}

fn read_user(loader: &ConfigLoader) -> Result<(PathBuf, Option<String>), SaveError> {
    let path = loader.user_file();
    let text = path.exists().then(|| read_text(&path)).transpose()?;
    if text.as_ref().is_some_and(|text| clients::is_client_config(&path, text)) {
        return Err(SaveError::ClientFile(path));
    }
    Ok((path, text))
}

/// Whether a project's file defines a peer, or cannot be read to find out.
fn may_define(file: &Path, peer: &str) -> bool {
    let parsed = || read_text(file).ok()?.parse::<DocumentMut>().ok();
    file.is_file()
        && parsed().is_none_or(|document| document.get("peers").is_some_and(|peers| peers.get(peer).is_some()))
}

/// The keys of a peer's table that give its address, unless a config would read them as another address.
fn address_keys(target: &Target) -> Option<String> {
    let mut table = Table::new();
    match target {
        Target::Url { url, .. } => table["url"] = toml_edit::value(url),
        Target::Command { command, cwd, .. } => {
            let (program, args) = command.split_first()?;
            table["command"] = toml_edit::value(program);
            table["args"] = toml_edit::value(toml_edit::Array::from_iter(args));
            if let Some(cwd) = cwd {
                table["cwd"] = toml_edit::value(cwd.to_str()?);
            }
        }
    }
    Some(table.to_string()).filter(|keys| !keys.contains("${"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERIFY: &str = r#"{ tool = "lookup", contains = "{{args.order}}" }"#;

    fn added(old: &str) -> Result<String, SaveError> {
        let verify = VERIFY.parse::<toml_edit::Value>().unwrap().as_inline_table().unwrap().clone();
        let rule = NewRule { peer: "shop".into(), reach: PeerReach::Name, tool: "pay.now".into(), verify };
        let new = rule.add_to(Path::new("config.toml"), old, "")?;
        let config = file::parse(&new, Origin::CommandLine, &RuleOverrides::default()).unwrap();
        assert!(config.find("shop").unwrap().rules("pay.now", &RuleOverrides::default()).verify.is_some(), "{new}");
        Ok(new)
    }

    #[test]
    fn a_new_table_leaves_every_byte_of_the_file() {
        for old in
            ["", "# only a comment", "[peers.shop]\r\nurl = 'http://x' # here\r\n# last\r\n", "peers.shop.attempts=2\n"]
        {
            let new = added(old).unwrap();
            assert!(new.starts_with(old), "{new}");
            assert!(!old.contains('\r') || !new.replace("\r\n", "").contains('\n'), "{new:?}");
        }
    }

    #[test]
    fn a_rule_joins_the_tools_own_table_in_any_layout() {
        let old = "# top\n[peers.shop.tools.'pay.now']   # why\napprove='always' # keep\n\n# next\n[peers.crm]\n";
        assert_eq!(added(old).unwrap(), old.replace("# keep\n", &format!("# keep\nverify = {VERIFY}\n")));
        for old in [
            "[peers]\nshop = { url = 'http://x' } # keep\n",
            "[peers.shop]\ntools = { other = { attempts = 2 } } # keep\n",
            "[peers.shop]\ntools.'pay.now'.attempts = 2 # keep\n",
            "[peers.shop.tools.'pay.now'.compensate] # keep\ntool = 'undo'\n",
        ] {
            assert!(added(old).unwrap().contains("# keep"), "{old}");
        }
    }

    #[test]
    fn a_rule_of_the_users_is_not_replaced() {
        let old = added("").unwrap();
        assert!(matches!(added(&old), Err(SaveError::HasRule { .. })));
    }
}

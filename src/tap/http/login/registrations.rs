//! Remembers the redirect URIs of the clients that have registered through a tap, as hashes in one file.
//!
//! The authorization server sees only the tap's callback in such a client's login. So it is the tap that has to refuse
//! any other URI, or a web page could have the code sent to itself.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use url::Url;

use crate::config::Home;
use crate::config::peer::hosts::is_loopback;
use crate::platform;
use crate::tap::warnings::warn;
use crate::util::json::digest;

/// Once the file has twice this many lines, only this many of the latest are kept.
const KEPT_LINES: usize = 1_024;

pub struct Registrations {
    directory: PathBuf,
}

/// One redirect URI of one client.
pub struct Registration<'a> {
    /// The tap's issuer, which stands for the real one and for the tap's own address.
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub redirect_uri: &'a Url,
}

impl Registrations {
    pub fn new(home: &Home) -> Registrations {
        Registrations { directory: home.logins() }
    }

    pub fn contains(&self, registration: &Registration<'_>) -> bool {
        let wanted = registration.hash();
        self.read().lines().any(|line| line == wanted)
    }

    pub fn add(&self, registration: &Registration<'_>) {
        if let Err(error) = self.append(&registration.hash()) {
            warn(&format!("cannot write {}: {error}. The client may refuse its login.", self.path().display()));
        }
    }

    fn append(&self, hash: &str) -> io::Result<()> {
        platform::create_private_directory(&self.directory)?;
        let text = self.read();
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        if lines.len() >= 2 * KEPT_LINES {
            let path = self.path();
            let file = platform::AtomicFile::create(&path)?;
            file.file().write_all(lines[lines.len() - KEPT_LINES..].concat().as_bytes())?;
            file.commit()?;
        }
        platform::private_file().append(true).create(true).open(self.path())?.write_all(format!("{hash}\n").as_bytes())
    }

    fn read(&self) -> String {
        fs::read_to_string(self.path()).unwrap_or_default()
    }

    fn path(&self) -> PathBuf {
        self.directory.join("registrations")
    }
}

impl Registration<'_> {
    fn hash(&self) -> String {
        let mut redirect_uri = self.redirect_uri.clone();
        // RFC 8252 lets a native client choose its port anew for each login.
        if is_loopback(&redirect_uri) {
            _ = redirect_uri.set_port(None);
        }
        digest(&json!([self.issuer, self.client_id, redirect_uri.as_str()])).into()
    }
}

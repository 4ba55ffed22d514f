//! Keeps one peer's grant: in the system's keyring, or else in a file that only the user can read.
//!
//! The file exists either way, and says when the grant is in the keyring. So a peer that was never
//! logged in to costs no call to a keyring, which may be slow or ask to be unlocked.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Error, Grant};
use crate::config::{Home, read_text};
use crate::platform;
use crate::util::text::excerpt;

const SERVICE: &str = "indoubt";
/// A keyring may wait for its password, and another process for an authorization server.
const TIMEOUT: Duration = Duration::from_secs(120);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredGrant {
    Keyring,
    Here(Box<Grant>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GrantLocation {
    Keyring,
    File(PathBuf),
}

/// A value that changes whenever any process saves or forgets the grant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StoreVersion(Option<(platform::FileId, SystemTime)>);

/// Held by whoever changes the grant. A refresh token that is used twice may end the whole login.
pub struct Lock(#[expect(dead_code, reason = "closing it is what unlocks it")] File);

/// Held for as long as a login page is open.
pub struct BrowserLock(#[expect(dead_code, reason = "closing it is what unlocks it")] File);

pub struct TokenStore {
    directory: PathBuf,
    name: String,
    has_keyring: bool,
}

impl TokenStore {
    pub fn new(home: &Home, name: String) -> TokenStore {
        TokenStore { directory: home.logins(), name, has_keyring: home.has_keyring }
    }

    fn path(&self) -> PathBuf {
        self.directory.join(format!("{}.json", self.name))
    }

    pub fn version(&self) -> StoreVersion {
        StoreVersion(
            fs::metadata(self.path()).and_then(|file| Ok((platform::FileId::from(&file), file.modified()?))).ok(),
        )
    }

    pub async fn lock(&self) -> Result<Lock, Error> {
        let locking = async {
            let file = self.open_lock_file("lock")?;
            loop {
                match file.try_lock() {
                    Ok(()) => return Ok(Lock(file)),
                    Err(TryLockError::WouldBlock) => sleep(LOCK_POLL_INTERVAL).await,
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
        };
        let locked = timeout(TIMEOUT, locking).await;
        locked
            .unwrap_or_else(|_| Err(io::Error::other("another indoubt has it locked")))
            .map_err(|error| self.failure(error))
    }

    /// The right to open a login page unasked, unless another process has it.
    pub fn try_lock_browser(&self) -> Result<Option<BrowserLock>, Error> {
        let file = self.open_lock_file("browser").map_err(|error| self.failure(error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(BrowserLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.failure(error)),
        }
    }

    fn open_lock_file(&self, extension: &str) -> io::Result<File> {
        platform::create_private_directory(&self.directory)?;
        platform::private_file().append(true).create(true).open(self.path().with_extension(extension))
    }

    pub async fn load(&self) -> Result<Option<Grant>, Error> {
        // Serde's own message may quote a token.
        let damaged = |_| Error(format!("the login in {} is damaged", self.path().display()));
        match self.read()?.map(|text| serde_json::from_str(&text)).transpose().map_err(damaged)? {
            None => Ok(None),
            Some(StoredGrant::Here(grant)) => Ok(Some(*grant)),
            Some(StoredGrant::Keyring) => {
                let text = self.in_keyring(|entry| entry.get_password()).await?;
                text.map(|text| serde_json::from_str(&text)).transpose().map_err(damaged)
            }
        }
    }

    pub async fn save(&self, grant: &Grant, _: &Lock) -> Result<GrantLocation, Error> {
        let json = serde_json::to_string(grant).map_err(|error| self.failure(error.into()))?;
        let is_in_keyring =
            self.has_keyring && matches!(self.in_keyring(move |entry| entry.set_password(&json)).await, Ok(Some(())));
        let (stored, location) = if is_in_keyring {
            (StoredGrant::Keyring, GrantLocation::Keyring)
        } else {
            (StoredGrant::Here(Box::new(grant.clone())), GrantLocation::File(self.path()))
        };
        self.write(&stored).map_err(|error| self.failure(error))?;
        Ok(location)
    }

    fn write(&self, stored: &StoredGrant) -> io::Result<()> {
        let path = self.path();
        // The temporary file has mode 0600 from the start.
        let file = platform::AtomicFile::create(&path)?;
        file.file().write_all(&serde_json::to_vec(stored)?)?;
        file.commit()
    }

    /// Returns whether there was anything to forget.
    pub async fn delete(&self) -> Result<bool, Error> {
        if self.version().0.is_none() {
            return Ok(false);
        }
        let _lock = self.lock().await?;
        let stored = self.read().ok().flatten().and_then(|text| serde_json::from_str(&text).ok());
        // An earlier grant may be in the keyring, even if this one was saved while that was out of reach.
        if self.has_keyring
            && let Err(error) = self.in_keyring(|entry| entry.delete_credential()).await
            && matches!(stored, Some(StoredGrant::Keyring))
        {
            return Err(error);
        }
        match fs::remove_file(self.path()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.failure(error)),
            _ => Ok(true),
        }
    }

    fn read(&self) -> Result<Option<String>, Error> {
        match read_text(&self.path()) {
            Err(_) if self.version().0.is_none() => Ok(None),
            read => read.map(Some).map_err(|error| Error(error.to_string())),
        }
    }

    /// `None` if the keyring has no such entry.
    async fn in_keyring<T: Send + 'static>(
        &self,
        work: impl FnOnce(keyring::Entry) -> keyring::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let name = self.name.clone();
        let working = tokio::task::spawn_blocking(move || keyring::Entry::new(SERVICE, &name).and_then(work));
        let problem = match timeout(TIMEOUT, working).await {
            Ok(Ok(Ok(done))) => return Ok(Some(done)),
            Ok(Ok(Err(keyring::Error::NoEntry))) => return Ok(None),
            Ok(Ok(Err(keyring::Error::NoDefaultStore))) => "this session has none".into(),
            Ok(Ok(Err(error))) => excerpt(&error.to_string()),
            Ok(Err(_)) | Err(_) => "it did not answer".into(),
        };
        Err(Error(format!("the login is in the system's keyring, which cannot be used ({problem})")))
    }

    fn failure(&self, error: io::Error) -> Error {
        Error(format!("cannot change the login in {}: {error}", self.path().display()))
    }
}

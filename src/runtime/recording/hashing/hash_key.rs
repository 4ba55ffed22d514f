//! The keyed hash in placeholders and fingerprints. Without the key, no guess can be tested against one.

use std::fs;
use std::io::{self, Write};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;

use crate::config::Home;
use crate::engine::Digest;
use crate::journal::{Error, placeholder};
use crate::platform::{self, AtomicFile};
use crate::util::json::Sorted;

const FILE: &str = "hash.key";
const KEY_BYTES: usize = 32;

#[derive(Clone)]
pub struct HashKey(Hmac<Sha256>);

impl HashKey {
    /// The hash key of a data directory, if anything has ever been withheld there.
    pub fn load(home: &Home) -> Result<Option<HashKey>, Error> {
        HashKey::load_in(home, FILE)
    }

    /// The hash key of a data directory, which is created if there is none.
    pub fn load_or_create(home: &Home) -> Result<HashKey, Error> {
        HashKey::load_or_create_in(home, FILE)
    }

    pub fn load_in(home: &Home, file: &str) -> Result<Option<HashKey>, Error> {
        let path = home.data().join(file);
        let damaged = || io::Error::other("it is damaged; restore it, or delete it once no call is in doubt");
        // A record that needs a key cannot be left out or put off, so a failure here may end the recording.
        match platform::with_spare_descriptors(|| fs::read(&path)) {
            Ok(key) if key.len() == KEY_BYTES => Ok(Some(HashKey::new(&key))),
            Ok(_) => Err(Error::reading(&path)(damaged())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::reading(&path)(error)),
        }
    }

    /// The hash key in this file of a data directory. If several processes race to create the key, one of them wins.
    pub fn load_or_create_in(home: &Home, file: &str) -> Result<HashKey, Error> {
        let create = || -> io::Result<()> {
            let mut key = [0; KEY_BYTES];
            getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
            let path = home.data().join(file);
            let key_file = AtomicFile::create(&path)?;
            key_file.file().write_all(&key)?;
            key_file.commit_if_absent()
        };
        if let Some(hash_key) = HashKey::load_in(home, file)? {
            return Ok(hash_key);
        }
        platform::with_spare_descriptors(create).map_err(Error::writing(home.data()))?;
        HashKey::load_in(home, file)?
            .ok_or_else(|| Error::reading(&home.data().join(file))(io::ErrorKind::NotFound.into()))
    }

    pub fn new(key: &[u8]) -> HashKey {
        HashKey(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"))
    }

    pub fn digest(&self, bytes: &[u8]) -> Digest {
        let hash = self.0.clone().chain_update(bytes).finalize().into_bytes();
        Digest(std::array::from_fn(|at| hash[at]))
    }

    /// The placeholder of some bytes. A placeholder maps to itself, so a copy of a withheld call equals the original.
    pub fn placeholder(&self, bytes: impl AsRef<[u8]>) -> String {
        let bytes = bytes.as_ref();
        match str::from_utf8(bytes).ok().filter(|text| placeholder::is_placeholder(text)) {
            Some(same) => same.to_owned(),
            None => placeholder::format(bytes.len(), self.digest(bytes)),
        }
    }

    /// The placeholder of a value, whatever the order of its fields.
    pub fn value_placeholder(&self, value: &Value) -> String {
        let only =
            value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get(placeholder::FIELD));
        match only.and_then(Value::as_str).filter(|text| placeholder::is_placeholder(text)) {
            Some(same) => same.to_owned(),
            None => self.placeholder(serde_json::to_vec(&Sorted(value)).unwrap_or_default()),
        }
    }
}

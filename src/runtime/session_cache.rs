//! Keeps the recording that was read last, since a resumed playbook asks about each of its calls in turn.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use crate::journal;
use crate::platform::FileVersion;
use crate::session::Session;

#[derive(Default)]
pub(super) struct SessionCache(RefCell<Option<(FileVersion, Rc<Session>)>>);

impl SessionCache {
    /// The session as it stands, with the payloads that this process has cached.
    pub fn load(&self, path: &Path) -> Result<Rc<Session>, journal::Error> {
        let version = FileVersion::of(path);
        let is_current =
            |(known, session): &(FileVersion, Rc<Session>)| Some(*known) == version && session.path() == path;
        let session = match self.0.take().filter(is_current) {
            Some((_, session)) => session,
            None => Rc::new(Session::load(path)?.with_cached_payloads()),
        };
        // A live session changes when its owner dies, and its file does not show that.
        self.0.replace(version.filter(|_| !session.is_live).map(|version| (version, session.clone())));
        Ok(session)
    }
}

//! A session as its owner holds it: append a record, fold it, and wake whoever is waiting.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::journal_sink::Appended;
use crate::engine::{Call, CallId, Key, Moment, Subject, Time};
use crate::journal::{Adopt, Error, Event, Frame, Intent, LinkId, Writer};
use crate::protocol::mcp::Signal;
use crate::runtime::{Attendant, Tape};
use crate::secrets::{Scope, Secrets};
use crate::session::{Session, Store};

pub struct Recorder {
    pub store: Store,
    pub tape: Arc<Tape>,
    /// The tools that the operator has approved for the rest of the session.
    pub granted: RefCell<HashSet<Arc<Subject>>>,
    /// Wakes whoever has to know at once that the breakpoints have changed.
    pub debugged: Notify,
    pub attendant: RefCell<Option<Attendant>>,
    session: RefCell<Session>,
    /// A plain tap does not fold its own traffic until it has a reason to, so its memory stays flat.
    is_folding: Cell<bool>,
    changed: Rc<Notify>,
    is_released_whole: Cell<bool>,
}

impl Recorder {
    pub fn create(store: &Store, changed: Rc<Notify>) -> Result<Recorder, Error> {
        let (writer, session) = store.create()?;
        Ok(Recorder::new(store, writer, session, changed))
    }

    /// Takes over a session, unless it has an owner.
    pub fn adopt(store: &Store, path: &Path, changed: Rc<Notify>) -> Result<Option<Recorder>, Error> {
        // Nothing is appended to a file that this build cannot read.
        let mut session = Session::open(path)?;
        let Some(writer) = Writer::adopt(path)? else { return Ok(None) };
        session.poll(u64::MAX)?;
        let recorder = Recorder::new(store, writer, session, changed);
        recorder.record(Event::Adopt(Adopt { version: env!("CARGO_PKG_VERSION").into() }))?;
        Ok(Some(recorder))
    }

    fn new(store: &Store, writer: Writer, session: Session, changed: Rc<Notify>) -> Recorder {
        Store::announce_owning(&session);
        Recorder {
            store: store.clone(),
            tape: Arc::new(Tape::new(writer, &session, &store.home)),
            granted: RefCell::default(),
            debugged: Notify::new(),
            attendant: RefCell::default(),
            session: RefCell::new(session.recalling()),
            is_folding: true.into(),
            changed,
            is_released_whole: false.into(),
        }
    }

    pub fn now(&self) -> Moment {
        self.tape.now()
    }

    pub fn session(&self) -> Ref<'_, Session> {
        self.session.borrow()
    }

    pub fn call(&self, number: usize) -> Ref<'_, Call> {
        Ref::map(self.session(), |session| &session.calls()[number])
    }

    pub fn new_id(&self) -> CallId {
        loop {
            let id = CallId::from_bits(uuid::Uuid::new_v4().as_u64_pair().1);
            if self.session().call(id).is_none() {
                return id;
            }
        }
    }

    /// From now on these values are masked wherever they appear.
    pub fn hide(&self, secrets: &Secrets) {
        if let Err(error) = self.tape.with_masker(|masker| masker.add_credentials(secrets)) {
            self.fail(&error);
        }
    }

    /// Keeps a call's name and key from being masked. Both are read back from the recording to be
    /// sent and looked up, and a variable such as `IDEMPOTENCY_KEY` is only named like a credential.
    pub fn reveal(&self, name: &str, key: Option<&Key>) {
        self.tape.with_masker(|masker| {
            if let Some(key) = key {
                masker.finder.keep(key.as_str());
            }
            // A resource's name is its URI, which is sent from its arguments and may hold a password.
            if !name.contains(':') {
                masker.finder.keep(name);
            }
        });
    }

    /// Bytes from a peer as text that can be shortened without leaving half a credential.
    pub fn mask(&self, bytes: &[u8]) -> String {
        self.tape.with_masker(|masker| masker.mask_text(bytes, Scope::Message)).unwrap_or_default()
    }

    /// Records an event, and returns what it asks of the owner.
    pub fn record(&self, event: Event<'_>) -> Result<Vec<Signal>, Error> {
        self.fold(self.tape.append(event))
    }

    /// Records a new call. Returns its number, and whether nothing of it was masked or withheld.
    pub fn intend(&self, intent: Intent<'_>) -> Result<(usize, bool), Error> {
        let (id, appended) = (intent.call, self.tape.append(Event::Intent(intent)));
        let is_verbatim = appended.as_ref().is_ok_and(|it| it.record.is_some());
        self.fold(appended)?;
        let lost = || std::io::Error::other("the call's own record could not be read back");
        let number = self.session().fold.number(id).ok_or_else(|| Error::writing(self.session().path())(lost()))?;
        Ok((number, is_verbatim))
    }

    /// Records bytes from or for a peer. `describe` says what kind of frame they are.
    pub fn record_frame(
        &self,
        link: LinkId,
        bytes: &[u8],
        describe: impl for<'a> FnOnce(Frame<'a>) -> Event<'a>,
    ) -> Result<Vec<Signal>, Error> {
        self.record(describe(Frame::new(link, bytes)))
    }

    fn fold(&self, appended: Result<Appended<'_>, Error>) -> Result<Vec<Signal>, Error> {
        // Waiters are woken by a failure too, so that they can give up.
        self.changed.notify_waiters();
        let Appended { offset, line, record } = appended?;
        if !self.is_folding.get() {
            return Ok(Vec::new());
        }
        self.fold_up_to(offset)?;
        Ok(self.session.borrow_mut().take_own(&line, record))
    }

    /// Folds what other threads have appended.
    fn fold_up_to(&self, offset: u64) -> Result<(), Error> {
        let unread = offset.saturating_sub(self.session().extent().0);
        if unread > 0 {
            self.changed.notify_waiters();
            self.session.borrow_mut().poll_own(unread).inspect_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    /// Brings the fold up to date with a tap's traffic, and keeps it so at each record from now on.
    pub fn catch_up(&self) -> Result<(), Error> {
        self.is_folding.set(true);
        self.fold_up_to(self.tape.len())
    }

    pub fn stop_folding(&self) {
        self.is_folding.set(false);
    }

    pub fn is_folding(&self) -> bool {
        self.is_folding.get()
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.tape.sync(self.tape.len())
    }

    /// Makes what has been recorded by now durable, but only when it is polled. A new task that begins with it runs
    /// after all that are ready, and so the writes that come together share one fsync.
    pub fn durable(self: &Rc<Recorder>) -> impl Future<Output = Result<(), Error>> + use<> {
        let (recorder, len) = (self.clone(), self.tape.len());
        async move { recorder.tape.sync(len).inspect_err(|error| recorder.fail(error)) }
    }

    /// Fails once nothing more can be recorded, for whatever reason.
    pub fn check(&self) -> Result<(), Error> {
        self.tape.with_writer(|writer| writer.check())
    }

    /// Fails if the recording ended for any other reason than that it was released.
    pub fn failure(&self) -> Result<(), Error> {
        if self.is_released_whole.get() { Ok(()) } else { self.check() }
    }

    /// Ends the recording, because it can no longer be trusted to tell the whole story.
    pub fn fail(&self, error: &Error) {
        self.tape.with_writer(|writer| writer.fail(&error.to_string()));
        self.changed.notify_waiters();
    }

    pub fn release(&self) {
        self.is_released_whole.set(self.check().is_ok());
        self.tape.with_writer(Writer::release);
        self.changed.notify_waiters();
    }

    /// Waits for the next record, or until a time on the session's clock.
    pub async fn changed(&self, until: Option<Time>) {
        match until {
            Some(until) => _ = tokio::time::timeout(until.since(self.now().steady), self.changed.notified()).await,
            None => self.changed.notified().await,
        }
    }

    /// Waits until something is true of the session, or the recording has failed.
    pub async fn until(&self, holds: impl Fn(&Session) -> bool) -> Result<(), Error> {
        while !holds(&self.session()) {
            self.check()?;
            self.changed(None).await;
        }
        Ok(())
    }
}

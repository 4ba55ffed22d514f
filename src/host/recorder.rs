//! A session as its owner holds it: append a record, fold it, and wake whoever is waiting.

use std::cell::{Cell, Ref, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::call::{Call, CallId, Key, Moment, Time};
use crate::config::Secrets;
use crate::journal::{Adopt, Clock, Error, Event, Frame, LinkId, Record, Writer};
use crate::mcp::Signal;
use crate::session::{Session, Store};

/// How far the wall clock may drift from the recording's before that is written down.
const MAX_DRIFT: Duration = Duration::from_millis(100);

pub struct Recorder {
    pub store: Store,
    writer: RefCell<Writer>,
    session: RefCell<Session>,
    secrets: RefCell<Secrets>,
    /// One instant on this process's clock, and on the session's.
    origin: (Instant, Time),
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
        recorder.append(recorder.now().steady, Event::Adopt(Adopt { version: env!("CARGO_PKG_VERSION").into() }))?;
        Ok(Some(recorder))
    }

    fn new(store: &Store, writer: Writer, session: Session, changed: Rc<Notify>) -> Recorder {
        let origin = (Instant::now(), session.now());
        let (writer, session) = (RefCell::new(writer), RefCell::new(session));
        Recorder {
            store: store.clone(),
            writer,
            session,
            secrets: RefCell::default(),
            origin,
            changed,
            is_released_whole: false.into(),
        }
    }

    pub fn now(&self) -> Moment {
        Moment { steady: self.origin.1 + self.origin.0.elapsed(), wall: Time(Timestamp::now().as_microsecond()) }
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
        self.secrets.borrow_mut().extend(secrets);
    }

    /// Keeps a call's name and key from being masked. Both are read back from the recording to be
    /// sent and looked up, and a variable such as `IDEMPOTENCY_KEY` is only named like a credential.
    pub fn reveal(&self, name: &str, key: Option<&Key>) {
        let texts = [name].into_iter().chain(key.map(Key::as_str));
        texts.for_each(|text| self.secrets.borrow_mut().reveal(text));
    }

    /// The credentials of every peer in the session, by the masks that they are recorded under.
    pub fn secrets(&self) -> Ref<'_, Secrets> {
        self.secrets.borrow()
    }

    /// Bytes from a peer as text that can be shortened without leaving half a credential.
    pub fn mask(&self, bytes: &[u8]) -> String {
        String::from_utf8_lossy(&self.secrets.borrow().mask(bytes)).into_owned()
    }

    /// Records an event, and returns what it asks of the owner.
    pub fn record(&self, event: Event<'_>) -> Result<Vec<Signal>, Error> {
        let now = self.now();
        let last = self.session().fold.last();
        let expected = last.wall + now.steady.since(last.steady);
        if now.wall.since(expected).max(expected.since(now.wall)) > MAX_DRIFT {
            self.append(now.steady, Event::Clock(Clock { wall: crate::session::timestamp(now.wall) }))?;
        }
        self.append(now.steady, event)
    }

    /// Records bytes from or for a peer. `describe` says what kind of frame they are.
    pub fn record_frame(
        &self,
        link: LinkId,
        bytes: &[u8],
        describe: impl for<'a> FnOnce(Frame<'a>) -> Event<'a>,
    ) -> Result<Vec<Signal>, Error> {
        // Masking the line is not enough here, because a frame may be escaped or encoded in it.
        let bytes = self.secrets.borrow().mask(bytes);
        self.record(describe(Frame::new(link, &bytes)))
    }

    fn append(&self, at: Time, event: Event<'_>) -> Result<Vec<Signal>, Error> {
        // Waiters are woken by a failure too, so that they can give up.
        self.changed.notify_waiters();
        let mut session = self.session.borrow_mut();
        let t = at.since(Time(session.started().as_microsecond())).as_micros() as u64;
        let mut line =
            serde_json::to_vec(&Record { t, event }).map_err(|e| Error::writing(session.path())(e.into()))?;
        line.push(b'\n');
        let line = self.secrets.borrow().mask(&line);
        self.writer.borrow_mut().append(&line)?;
        Ok(session.take_own(&line))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.writer.borrow_mut().sync()
    }

    /// Fails once nothing more can be recorded, for whatever reason.
    pub fn check(&self) -> Result<(), Error> {
        self.writer.borrow().check()
    }

    /// Fails if the recording ended for any other reason than that it was released.
    pub fn failure(&self) -> Result<(), Error> {
        if self.is_released_whole.get() { Ok(()) } else { self.check() }
    }

    /// Ends the recording, because it can no longer be trusted to tell the whole story.
    pub fn fail(&self, error: &Error) {
        self.writer.borrow_mut().fail(&error.to_string());
        self.changed.notify_waiters();
    }

    pub fn release(&self) {
        self.is_released_whole.set(self.check().is_ok());
        self.writer.borrow_mut().release();
        self.changed.notify_waiters();
    }

    /// Waits for the next record, or until a time on the session's clock.
    pub async fn changed(&self, until: Option<Time>) {
        let patience = until.map_or(Duration::MAX, |until| until.since(self.now().steady));
        _ = tokio::time::timeout(patience, self.changed.notified()).await;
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

//! Appends a record, applies it to the session state, and wakes whoever is waiting.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::call_waiters::CallWaiters;
use super::journal_sink::{Appended, JournalSink};
use crate::engine::{Call, CallId, CallIndex, CallTarget, Key, Moment, Time};
use crate::journal::{Adopt, Error, Event, Frame, Intent, LinkId, Writer};
use crate::protocol::mcp::Signal;
use crate::runtime::login_prompter::LoginPrompter;
use crate::secrets::{Scope, Secrets};
use crate::session::{Session, Store};

pub struct Recorder {
    pub store: Store,
    pub sink: Arc<JournalSink>,
    /// The tools that the operator has approved for the rest of the session.
    pub granted: RefCell<HashSet<Arc<CallTarget>>>,
    /// Wakes whoever has to know at once that the breakpoints have changed.
    pub breakpoints_changed: Notify,
    pub login_prompter: RefCell<Option<LoginPrompter>>,
    session: RefCell<Session>,
    /// A plain tap does not apply its own traffic until it has a reason to, so its memory stays flat.
    is_tracking: Cell<bool>,
    changed: Rc<Notify>,
    call_waiters: CallWaiters,
    is_released_cleanly: Cell<bool>,
}

impl Recorder {
    pub fn create(store: &Store, changed: Rc<Notify>) -> Result<Recorder, Error> {
        let (writer, session) = store.create()?;
        tracing::debug!(session = %session.id(), "created a session");
        Ok(Recorder::new(store, writer, session, changed))
    }

    /// Takes over a session, unless it has an owner.
    pub fn adopt(store: &Store, path: &Path, changed: Rc<Notify>) -> Result<Option<Recorder>, Error> {
        let Some(recorder) = Recorder::reopen(store, path, changed)? else { return Ok(None) };
        tracing::debug!(session = %recorder.session().id(), "adopted a session");
        recorder.record(Event::Adopt(Adopt { version: env!("CARGO_PKG_VERSION").into() }))?;
        store.announce_adoption(path)?;
        Ok(Some(recorder))
    }

    /// Like [`Recorder::adopt`], for a hook, whose session's calls go on between its owners.
    pub fn reopen(store: &Store, path: &Path, changed: Rc<Notify>) -> Result<Option<Recorder>, Error> {
        // Nothing is appended to a file that this build cannot read.
        let mut session = Session::open(path)?;
        let Some(writer) = Writer::adopt(path)? else { return Ok(None) };
        session.poll(u64::MAX)?;
        Ok(Some(Recorder::new(store, writer, session, changed)))
    }

    fn new(store: &Store, writer: Writer, session: Session, changed: Rc<Notify>) -> Recorder {
        Store::notify_ownership(&session);
        Recorder {
            store: store.clone(),
            sink: Arc::new(JournalSink::new(writer, &session, &store.home)),
            granted: RefCell::default(),
            breakpoints_changed: Notify::new(),
            login_prompter: RefCell::default(),
            session: RefCell::new(session.with_cached_payloads()),
            is_tracking: true.into(),
            changed,
            call_waiters: CallWaiters::default(),
            is_released_cleanly: false.into(),
        }
    }

    pub fn now(&self) -> Moment {
        self.sink.now()
    }

    pub fn session(&self) -> Ref<'_, Session> {
        self.session.borrow()
    }

    pub fn call(&self, index: CallIndex) -> Ref<'_, Call> {
        Ref::map(self.session(), |session| &session.calls()[index])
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
    pub fn add_secrets(&self, secrets: &Secrets) {
        if let Err(error) = self.sink.with_masker(|masker| masker.add_credentials(secrets)) {
            self.fail(&error);
        }
    }

    /// Keeps a call's name and key from being masked. Both are read back from the recording to be
    /// sent and looked up, and a variable such as `IDEMPOTENCY_KEY` is only named like a credential.
    pub fn exempt_from_redaction(&self, name: &str, key: Option<&Key>) {
        self.sink.with_masker(|masker| {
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
        self.sink.with_masker(|masker| masker.mask_text(bytes, Scope::Message)).unwrap_or_default()
    }

    /// Records an event, and returns the signals that it raises for the session's owner.
    pub fn record(&self, event: Event<'_>) -> Result<Vec<Signal>, Error> {
        self.apply_appended(self.sink.append(event))
    }

    /// Records several events, and drops their signals. Unless they have to be applied, they share one write.
    pub fn record_all<'a>(&self, mut events: impl Iterator<Item = Event<'a>>) -> Result<(), Error> {
        if self.is_tracking.get() {
            return events.try_for_each(|event| self.record(event).map(drop));
        }
        self.changed.notify_waiters();
        self.sink.append_all(events)
    }

    /// Records a new call. Returns its index, and whether nothing of it was masked or withheld.
    pub fn record_intent(&self, intent: Intent<'_>) -> Result<(CallIndex, bool), Error> {
        let id = intent.call;
        let appended = self.sink.append(Event::Intent(intent));
        let is_verbatim = appended.as_ref().is_ok_and(|appended| appended.record.is_some());
        self.apply_appended(appended)?;
        let lost = || std::io::Error::other("the call's own record could not be read back");
        let index = self.session().state.call_index(id).ok_or_else(|| Error::writing(self.session().path())(lost()))?;
        Ok((index, is_verbatim))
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

    fn apply_appended(&self, appended: Result<Appended<'_>, Error>) -> Result<Vec<Signal>, Error> {
        // Waiters are woken by a failure too, so that they can give up.
        self.changed.notify_waiters();
        let Appended { offset, line, record } = appended.inspect_err(|_| self.call_waiters.wake_all())?;
        if !self.is_tracking.get() {
            return Ok(Vec::new());
        }
        self.apply_up_to(offset)?;
        Ok(self.update(|session| session.apply_appended(&line, record)))
    }

    /// Applies records to the session, and wakes whoever waits for the calls that they change.
    fn update<T>(&self, apply: impl FnOnce(&mut Session) -> T) -> T {
        let mut session = self.session.borrow_mut();
        let records = session.state.record_count();
        let result = apply(&mut session);
        self.call_waiters.wake_changed(&session, records);
        result
    }

    /// Applies the records that other threads have appended.
    fn apply_up_to(&self, offset: u64) -> Result<(), Error> {
        let unread = offset.saturating_sub(self.session().extent().read);
        if unread > 0 {
            self.changed.notify_waiters();
            self.update(|session| session.poll_appended(unread)).inspect_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    /// Brings the session state up to date with a tap's traffic, and keeps it so at each record from now on.
    pub fn catch_up(&self) -> Result<(), Error> {
        self.is_tracking.set(true);
        self.apply_up_to(self.sink.len())
    }

    /// See [`Session::enable_paging`].
    pub fn enable_paging(&self) {
        self.session.borrow_mut().enable_paging();
    }

    /// See [`Session::page_out`].
    pub fn page_out(&self) {
        self.session.borrow_mut().page_out();
    }

    pub fn stop_tracking(&self) {
        self.is_tracking.set(false);
    }

    pub fn is_tracking(&self) -> bool {
        self.is_tracking.get()
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.sink.sync(self.sink.len())
    }

    /// Returns a future that syncs the records so far when it is first polled. A new task that awaits the future runs
    /// after all ready tasks, so writes that begin together share one fsync.
    pub fn durable(self: &Rc<Recorder>) -> impl Future<Output = Result<(), Error>> + use<> {
        let recorder = self.clone();
        let len = self.sink.len();
        async move { recorder.sink.sync(len).inspect_err(|error| recorder.fail(error)) }
    }

    /// Fails once nothing more can be recorded, for whatever reason.
    pub fn check(&self) -> Result<(), Error> {
        self.sink.with_writer(|writer| writer.check())
    }

    /// Fails if the recording ended for any other reason than that it was released.
    pub fn failure(&self) -> Result<(), Error> {
        if self.is_released_cleanly.get() { Ok(()) } else { self.check() }
    }

    /// Ends the recording, because it can no longer be trusted to be complete.
    pub fn fail(&self, error: &Error) {
        self.sink.with_writer(|writer| writer.fail(&error.to_string()));
        self.changed.notify_waiters();
        self.call_waiters.wake_all();
    }

    pub fn release(&self) {
        self.is_released_cleanly.set(self.check().is_ok());
        self.sink.with_writer(Writer::release);
        self.changed.notify_waiters();
        self.call_waiters.wake_all();
    }

    /// Waits for the next record, or until a time on the session's clock.
    pub async fn changed(&self, until: Option<Time>) {
        self.wait(self.changed.notified(), until).await;
    }

    /// Like [`Recorder::changed`], for the next record that changes one call.
    pub async fn call_changed(&self, index: CallIndex, until: Option<Time>) {
        self.wait(self.call_waiters.changed(index), until).await;
    }

    async fn wait(&self, change: impl Future<Output = ()>, until: Option<Time>) {
        match until {
            Some(until) => _ = tokio::time::timeout(until.since(self.now().steady), change).await,
            None => change.await,
        }
    }

    /// Like [`Recorder::until`], for something that depends on one call alone.
    pub async fn until_call(&self, index: CallIndex, holds: impl Fn(&Call) -> bool) -> Result<(), Error> {
        while !holds(&self.call(index)) {
            self.check()?;
            self.call_changed(index, None).await;
        }
        Ok(())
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

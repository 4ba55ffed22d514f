//! Everything that is on screen, and keeping it up to date.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Start;
use super::calls::CallList;
use super::catalog::Shelves;
use super::details::Details;
use super::library::Library;
use super::narrate::Awaited;
use super::overlay::{Choice, Overlay, Picker};
use super::theme::{Depth, Theme};
use super::view::Hits;
use super::wire::WireList;
use super::worker::{Reply, Request};
use crate::call::{Call, State};
use crate::config::Source;
use crate::demo::{Ledger, Stage};
use crate::host::Action;
use crate::session::{Handle, Listing, Session, Spot, Store, Timeline, Tone};

const TOAST_TIME: Duration = Duration::from_secs(4);
/// How long it takes to notice that the selection has moved, and to hold back a key.
const REACTION_TIME: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Calls,
    Attention,
    Catalog,
    Wire,
}

/// Something that the state cannot do for itself.
pub enum Effect {
    Ask(Request),
    Copy(String),
    /// Calls the operator, who may be in another window.
    Alert(String),
    Edit(String),
    Save(Spot),
    ListSessions {
        is_for_picker: bool,
    },
    Quit,
}

pub struct Demo<'a> {
    stage: &'a Stage,
    pub ledger: Ledger,
    pub narration: &'static str,
    /// Whether the scenes are over, and the rest is up to the operator.
    pub is_played: bool,
}

pub struct App<'a> {
    pub source: Source,
    pub library: Library,
    pub theme: Theme,
    pub depth: Depth,
    /// Whether this shows the user's own sessions and peers, and not only some files.
    pub is_live: bool,
    pub demo: Option<Demo<'a>>,
    pub view: View,
    pub calls: CallList,
    pub attention: CallList,
    /// The same with no filter, so that the count in the header never hides a call that waits.
    pub waiting: CallList,
    pub catalog: Shelves,
    pub wire: WireList,
    pub details: Details,
    pub filter_text: String,
    /// The last is on top, and has the keyboard.
    pub overlays: Vec<Overlay>,
    pub toast: Option<(String, Tone, Instant)>,
    pub hits: Hits,
    pub effects: Vec<Effect>,
    /// The sessions that this process owns, whose calls end if it does.
    pub owned: Vec<PathBuf>,
    /// When the selection moved by itself, while a key might still be meant for the call before.
    pub slipped: Option<Instant>,
    /// Whether the terminal is too small to show anything.
    pub is_cramped: bool,
    /// A call to select as soon as it has been read.
    wanted: Option<Handle>,
    pub awaited: Vec<Awaited>,
    hold_shown: Instant,
    /// The held calls that the operator has been called for.
    announced: HashSet<Spot>,
    /// The same for the tasks that wait for an answer.
    pub asking: HashSet<Spot>,
}

impl<'a> App<'a> {
    pub fn new(source: Source, start: Start<'a>, theme: Option<&str>, depth: Depth) -> Result<App<'a>> {
        let is_live = !matches!(start, Start::Files(_));
        // A recording can be read whatever is wrong with the config.
        let config = if matches!(start, Start::Live) { source.load()? } else { source.load().unwrap_or_default() };
        let theme = theme.or(config.theme.as_deref()).unwrap_or(depth.default_theme());
        let theme = Theme::load(theme, &source.home.themes(), depth)?;
        let (source, config) = match &start {
            Start::Demo(stage) => (stage.source(), stage.source().load()?),
            _ => (source, config),
        };
        let mut app = App {
            library: Library::new(Store { home: source.home.clone() }, is_live),
            source,
            theme,
            depth,
            is_live,
            demo: None,
            view: View::Calls,
            calls: CallList::of_all(),
            attention: CallList::of_attention(),
            waiting: CallList::of_attention(),
            catalog: Shelves::default(),
            wire: WireList::default(),
            details: Details::default(),
            filter_text: String::new(),
            overlays: Vec::new(),
            toast: None,
            hits: Hits::default(),
            effects: Vec::new(),
            owned: Vec::new(),
            slipped: None,
            is_cramped: false,
            wanted: None,
            awaited: Vec::new(),
            hold_shown: Instant::now(),
            announced: HashSet::new(),
            asking: HashSet::new(),
        };
        if is_live {
            config.peers.into_iter().for_each(|peer| app.catalog.add(peer));
            app.library.troubles.extend(config.warnings);
        }
        match start {
            Start::Live => app.effects.push(Effect::ListSessions { is_for_picker: false }),
            Start::Picker => app.effects.push(Effect::ListSessions { is_for_picker: true }),
            Start::Files(files) => files.iter().try_for_each(|file| app.library.open(file).map(drop))?,
            Start::Demo(stage) => {
                app.demo = Some(Demo { stage, ledger: Ledger::default(), narration: "", is_played: false });
                app.ask(Request::PlayDemo);
            }
        }
        Ok(app)
    }

    pub fn ask(&mut self, request: Request) {
        self.effects.push(Effect::Ask(request));
    }

    /// Turns to where a new call will appear. Were that left until the call has started, a key
    /// that repeats could open the same form and send it again.
    pub fn expect(&mut self, request: &Request) {
        if matches!(request, Request::Call(_) | Request::Replay { .. }) {
            if !self.filter_text.is_empty() {
                self.set_filter("");
            }
            self.show(View::Calls);
        }
    }

    pub fn say(&mut self, text: impl Into<String>, tone: Tone) {
        self.toast = Some((text.into(), tone, Instant::now() + TOAST_TIME));
    }

    /// The list of calls that is on screen, or was last.
    pub fn list(&self) -> &CallList {
        if self.view == View::Attention { &self.attention } else { &self.calls }
    }

    pub fn list_mut(&mut self) -> &mut CallList {
        if self.view == View::Attention { &mut self.attention } else { &mut self.calls }
    }

    /// The call that an action would be about.
    pub fn selected(&self) -> Option<Spot> {
        match self.view {
            View::Calls | View::Attention => self.list().selected(),
            View::Catalog => None,
            View::Wire => {
                let call = self.wire_session()?.row_call(self.wire.row(self.wire.cursor.at)?)?;
                Some(Spot { session: self.wire.session as u32, call: call as u32 })
            }
        }
    }

    pub fn get(&self, spot: Spot) -> (&Session, &Call) {
        self.library.timeline.get(spot)
    }

    pub fn wire_session(&self) -> Option<&Session> {
        self.library.timeline.sessions.get(self.wire.session)
    }

    /// This process's calls that are out, or about to be.
    pub fn in_flight(&self) -> impl Iterator<Item = &Call> {
        let own = self.library.timeline.sessions.iter().filter(|it| self.owned.iter().any(|path| path == it.path()));
        let active = own.flat_map(|session| session.fold.active.iter().map(|call| &session.calls()[*call]));
        active.filter(|call| call.subject.is_work && call.parent.is_none() && call.state() == State::Running)
    }

    /// Whether there is reading or filtering left to do.
    pub fn is_busy(&self) -> bool {
        [&self.calls, &self.attention, &self.waiting].iter().any(|list| list.is_busy())
            || self.library.progress().is_some()
    }

    /// Whether anything on screen changes with time alone.
    pub fn is_ticking(&self) -> bool {
        let is_running = |session: &Session| {
            let mut active = session.fold.active.iter().map(|call| &session.calls()[*call]);
            active.any(|call| call.subject.is_work && call.state() == State::Running)
        };
        self.library.timeline.sessions.iter().any(is_running)
    }

    /// Reads and filters until `deadline`. Returns whether the screen is out of date.
    pub fn advance(&mut self, deadline: Instant) -> bool {
        let selected = self.selected();
        let has_changed = self.catch_up(deadline) | self.narrate();
        // The palette covers the list, so a move behind it goes unseen for as long as it is open.
        let is_covered = matches!(self.overlays.last(), Some(Overlay::Picker(_)));
        self.slipped.take_if(|since| since.elapsed() >= REACTION_TIME && !is_covered);
        if self.selected() != selected {
            self.slipped = Some(Instant::now());
        }
        has_changed
    }

    fn catch_up(&mut self, deadline: Instant) -> bool {
        let has_read = self.library.poll(deadline);
        let timeline = &mut self.library.timeline;
        if let Some(from) = timeline.merge() {
            let from = timeline.position(timeline.root(timeline.order()[from]));
            [&mut self.calls, &mut self.attention, &mut self.waiting].into_iter().for_each(|it| it.invalidate(from));
        }
        if has_read {
            self.catalog.update(timeline);
            self.demo.iter_mut().for_each(|demo| demo.ledger = demo.stage.ledger());
        }
        let held = has_read.then(|| newly_held(timeline, &mut self.announced)).flatten();
        // The lists get time of their own, or they would never keep up with a long recording.
        let deadline = deadline.max(Instant::now() + super::SLICE / 2);
        let mut has_changed = has_read;
        for list in [&mut self.waiting, &mut self.attention, &mut self.calls] {
            has_changed |= list.advance(timeline, deadline);
        }
        if let Some(session) = timeline.sessions.get(self.wire.session).filter(|_| self.view == View::Wire) {
            has_changed |= self.wire.advance(session, &self.calls.filter, deadline);
        }
        if self.wanted.as_ref().and_then(|it| self.library.spot(it)).is_some_and(|spot| self.calls.select(spot)) {
            (self.wanted, has_changed) = (None, true);
        }
        held.into_iter().for_each(|spot| self.announce(spot));
        if has_changed {
            self.announce_questions();
        }
        if let Some(trouble) = self.library.troubles.pop() {
            self.say(trouble, Tone::Bad);
            has_changed = true;
        }
        has_changed
            | self.report_outcomes()
            | self.toast.take_if(|(.., until)| *until <= Instant::now()).is_some()
            | self.is_hold_due()
    }

    /// A hold's countdown is in whole seconds, so it needs a frame only once in each.
    fn is_hold_due(&mut self) -> bool {
        let is_due = !self.announced.is_empty() && self.hold_shown.elapsed() >= Duration::from_secs(1);
        if is_due {
            self.hold_shown = Instant::now();
        }
        is_due
    }

    pub fn hear(&mut self, reply: Reply) {
        match reply {
            Reply::Owning(paths) => {
                paths.iter().for_each(|path| self.library.discover(path));
                self.owned = paths;
            }
            Reply::Started(handle) => {
                self.library.discover(&handle.path);
                self.wanted = Some(handle);
            }
            Reply::Acted { handle, attempts, action, told } => {
                self.library.discover(&handle.path);
                match action {
                    Action::Order { goal, .. } if told.is_empty() => {
                        self.awaited.push(Awaited { handle, attempts, goal: Some(goal) })
                    }
                    Action::Cancel | Action::CancelTasks { .. } => {
                        self.say(told, Tone::Plain);
                        self.awaited.push(Awaited { handle, attempts, goal: None })
                    }
                    _ if told.contains('\n') => self.overlays.push(Overlay::notice("Nothing to verify with", told)),
                    _ => self.say(told, Tone::Plain),
                }
            }
            Reply::Listed { peer, trouble } => self.catalog.shelf(&peer).trouble = trouble,
            Reply::Narration(text) => self.demo.iter_mut().for_each(|demo| demo.narration = text),
            Reply::Played => {
                self.demo.iter_mut().for_each(|demo| demo.is_played = true);
                let first = self.waiting.rows.first().map(|row| self.get(row.spot));
                self.wanted = first.map(|(session, call)| session.handle(call));
            }
            Reply::Finished => {}
            Reply::Failed(text) => self.overlays.push(Overlay::notice("That did not work", text)),
        }
    }

    pub fn listed(&mut self, listings: Vec<Listing>, is_for_picker: bool) {
        let wanted = listings.iter().filter(|it| self.is_live && (it.summary.live || it.summary.attention > 0));
        wanted.for_each(|listing| self.library.discover(&listing.path));
        let orphans: usize = listings.iter().filter(|it| !it.summary.live).map(|it| it.summary.orphans).sum();
        if orphans > 0 && !is_for_picker && self.overlays.is_empty() {
            let orphans = crate::text::plural(orphans, "orphan");
            self.say(format!("Press 2: {orphans} from earlier may still be running."), Tone::Doubt);
        }
        if is_for_picker && listings.is_empty() {
            self.say("There are no sessions yet.", Tone::Plain);
        } else if is_for_picker {
            let entry = |Listing { summary, path, .. }: Listing| {
                let started = crate::session::local(crate::call::Time(summary.started.as_microsecond()), "%F %T");
                let label =
                    format!("{started}  {}  {}", summary.peers.join(" "), crate::text::plural(summary.calls, "call"));
                (label, summary.status(), Choice::Session(path))
            };
            self.overlays.push(Overlay::Picker(Picker::new("Sessions", listings.into_iter().rev().map(entry))));
        }
    }
}

/// One of the calls that have been held since the last look, if there are any.
fn newly_held(timeline: &Timeline, announced: &mut HashSet<Spot>) -> Option<Spot> {
    // A session that is still being read may show holds that ended long ago.
    let sessions = (0..).zip(&timeline.sessions).filter(|(_, session)| session.is_live && session.is_caught_up);
    let held = sessions.flat_map(|(session, it)| {
        it.held().filter_map(move |call| Some(Spot { session, call: it.fold.number(call.id)? as u32 }))
    });
    let earlier = std::mem::replace(announced, held.collect());
    announced.difference(&earlier).next().copied()
}

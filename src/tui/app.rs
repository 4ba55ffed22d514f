//! Everything that is on screen, and keeping it up to date.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Start;
use super::calls::CallList;
use super::catalog::Shelves;
use super::chores::Chore;
use super::details::Details;
use super::errands::Watch;
use super::interview::{Asked, Interview};
use super::library::Library;
use super::narrate::Awaited;
use super::overlay::{Choice, Overlay, Picker};
use super::runner::Task;
use super::stats::StatsList;
use super::talks::{Talks, Thread};
use super::theme::{Depth, Theme};
use super::travel::Player;
use super::view::Hits;
use super::visits::Page;
use super::wire::WireList;
use super::worker::{Reply, Request};
use crate::config::Source;
use crate::demo::{Ledger, Stage};
use crate::engine::{Call, State, Via};
use crate::runtime::Action;
use crate::session::{Handle, Listing, Session, Spot, Store, Tone};

const TOAST_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Calls,
    Attention,
    Catalog,
    Wire,
    Stats,
    Agent,
}

/// Something that the state cannot do for itself.
pub enum Effect {
    Ask(Request),
    Copy(String),
    /// Calls the operator, who may be in another window.
    Alert(String),
    Edit(String),
    Save(Spot),
    OpenFiles(Spot),
    Chore(Chore),
    ListSessions {
        is_for_picker: bool,
    },
    Quit,
}

pub struct Demo<'a> {
    pub stage: &'a Stage,
    pub ledger: Ledger,
    pub narration: &'static str,
    /// Whether the scenes are over, and the rest is up to the operator.
    pub is_played: bool,
}

pub struct App<'a> {
    pub source: Source,
    pub library: Library,
    pub theme: Theme,
    pub theme_name: String,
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
    pub stats: StatsList,
    pub talks: Talks,
    /// Whether the config names a model.
    pub has_model: bool,
    pub player: Player,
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
    pub wanted: Option<Handle>,
    /// The call that a move through time was about, to select once the list has it.
    pub sought: Option<Spot>,
    pub awaited: Vec<Awaited>,
    pub hold_shown: Instant,
    /// The held calls that the operator has been called for.
    pub announced: HashSet<Spot>,
    /// The same for the questions that wait for an answer.
    pub asking: HashSet<Asked>,
    pub interviews: HashMap<Asked, Interview>,
    /// When a key was last pressed, unless it was the one that sent something.
    pub pressed: Option<Instant>,
    pub watches: HashSet<Watch>,
    /// The login pages that wait for a person.
    pub logins: Vec<Page>,
    /// Whether a server has yet to say what a field could be.
    pub is_completing: bool,
}

impl<'a> App<'a> {
    pub fn new(source: Source, start: Start<'a>, theme: Option<&str>, depth: Depth) -> Result<App<'a>> {
        let is_live = !matches!(start, Start::Files(_));
        // A recording can be read whatever is wrong with the config.
        let config = if matches!(start, Start::Live) { source.load()? } else { source.load().unwrap_or_default() };
        let theme_name = theme.or(config.theme.as_deref()).unwrap_or(depth.default_theme()).to_owned();
        let theme = Theme::load(&theme_name, &source.home.themes(), depth)?;
        let (source, config) = match &start {
            Start::Demo(stage) => (stage.source(), stage.source().load()?),
            _ => (source, config),
        };
        let mut app = App {
            library: Library::new(Store { home: source.home.clone() }, is_live),
            source,
            theme,
            theme_name,
            depth,
            is_live,
            demo: None,
            view: View::Calls,
            calls: CallList::of_all(),
            attention: CallList::of_attention(),
            waiting: CallList::of_attention(),
            catalog: Shelves::default(),
            wire: WireList::default(),
            stats: StatsList::default(),
            talks: Talks::default(),
            has_model: config.model.is_some(),
            player: Player::default(),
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
            sought: None,
            awaited: Vec::new(),
            hold_shown: Instant::now(),
            announced: HashSet::new(),
            asking: HashSet::new(),
            interviews: HashMap::new(),
            pressed: None,
            watches: HashSet::new(),
            logins: Vec::new(),
            is_completing: false,
        };
        if is_live {
            if !config.ignored_by_taps().is_empty() {
                app.library.troubles.push("Taps ignore parts of ./indoubt.toml. Type :trust to review it.".into());
            }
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
        let is_new =
            matches!(request, Request::Call(_) | Request::Fetch(..) | Request::Replay { .. } | Request::Run(_));
        if is_new || matches!(request, Request::Act { .. } | Request::Sample { .. }) {
            self.pressed = None;
        }
        if matches!(request, Request::Run(Task::Playbook(..) | Task::Probe(_))) {
            self.calls.follow();
        }
        if matches!(request, Request::Run(Task::Talk(..))) {
            self.show(View::Agent);
        } else if is_new {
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
            View::Catalog | View::Stats => None,
            View::Agent => self.talks.selected()?.spot,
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
        let active = own.flat_map(|session| session.fold.under_way().map(|(_, call)| call));
        // A question that came as a request cannot outlast its connection.
        let is_out = |call: &Call| {
            call.state() == State::Running || call.question().is_some_and(|(_, question)| question.via == Via::Request)
        };
        active.filter(move |call| call.subject.is_work() && (call.parent.is_none() || call.is_step) && is_out(call))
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
                    _ if told.contains('\n') => self.offer_rule(self.library.spot(&handle), told),
                    _ => self.say(told, Tone::Plain),
                }
            }
            Reply::Listed { peer, dropped } => {
                let shelf = self.catalog.shelf(&peer);
                // A server that fails to list tools may still have resources.
                (shelf.listing.is_due, shelf.trouble) = (true, dropped.as_ref().err().cloned());
                shelf.dropped = dropped.unwrap_or_default();
            }
            Reply::Stocked { peer, trouble } => {
                let listing = &mut self.catalog.shelf(&peer).listing;
                // Were a list that fails asked for at each change, a server that it crashes would never rest.
                (listing.is_out, listing.is_due) = (false, listing.is_due && trouble.is_none());
                listing.trouble = trouble;
            }
            Reply::Completed { entry, start, values } => self.completed(&entry, &start, values),
            Reply::Unwatched(watch, problem) => {
                self.watches.remove(&watch);
                self.overlays.push(Overlay::notice("It is not watched", problem));
            }
            Reply::Login(news) => self.hear_of_login(news),
            Reply::Sampled(asked, result) => self.sampled(asked, result),
            Reply::Narration(text) => self.demo.iter_mut().for_each(|demo| demo.narration = text),
            Reply::Played => {
                self.demo.iter_mut().for_each(|demo| demo.is_played = true);
                let first = self.waiting.rows.first().map(|row| self.get(row.spot));
                self.wanted = first.map(|(session, call)| session.handle(call));
            }
            Reply::Report(report) => {
                self.toast = None;
                self.overlays.push(Overlay::Report(report));
            }
            Reply::Told(text, tone) => self.say(text, tone),
            Reply::Talking(handle) => {
                let session = self.library.open(&handle.path).ok();
                session.into_iter().for_each(|session| self.talks.choose(Thread { session, id: handle.call }));
            }
            Reply::Probable { number, text } => self.confirm_probe(number, text),
            Reply::Prunable { age, text } => self.confirm_pruning(age, text),
            Reply::Pruned { removed, text } => self.pruned(&removed, text),
            Reply::Finished => {}
            Reply::Failed(text) => self.overlays.push(Overlay::notice("That did not work", text)),
        }
    }

    pub fn listed(&mut self, listings: Vec<Listing>, is_for_picker: bool) {
        let wanted = listings.iter().filter(|it| self.is_live && (it.summary.live || it.summary.attention > 0));
        wanted.for_each(|listing| self.library.discover(&listing.path));
        let orphans: usize = listings.iter().filter(|it| !it.summary.live).map(|it| it.summary.orphans).sum();
        if orphans > 0 && !is_for_picker && self.overlays.is_empty() {
            let orphans = crate::util::text::plural(orphans, "orphan");
            self.say(format!("Press 2: {orphans} from earlier may still be running."), Tone::Doubt);
        }
        if is_for_picker && listings.is_empty() {
            self.say("There are no sessions yet.", Tone::Plain);
        } else if is_for_picker {
            let width = listings.iter().map(|it| it.summary.calls.to_string().len()).max().unwrap_or(0);
            let entry = |Listing { summary, path, bytes, .. }: Listing| {
                let started = crate::session::local(crate::engine::Time(summary.started.as_microsecond()), "%F %T");
                let (calls, size) = (summary.calls, crate::util::text::size(bytes));
                let noun = if calls == 1 { "call " } else { "calls" };
                let label = format!("{started}  {calls:>width$} {noun} {size:>8}  {}", summary.peers.join(" "));
                (label, summary.status(), Choice::Session(path))
            };
            self.overlays.push(Overlay::Picker(Picker::new("Sessions", listings.into_iter().rev().map(entry))));
        }
    }
}

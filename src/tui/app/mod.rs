//! Everything that is on screen, and keeping it up to date.

pub mod events;
pub mod navigation;
pub mod notifications;
pub mod tick;
pub mod travel;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Start;
use super::actions::elicitation::{Elicitation, QuestionRef};
use super::details::Details;
use super::overlays::{Choice, Overlay, Picker};
use super::screen::Hits;
use super::sessions::OpenSessions;
use super::theme::{Depth, Theme};
use super::views::agent::{AgentView, ConversationRef};
use super::views::call_list::CallList;
use super::views::catalog::CatalogView;
use super::views::stats::StatsView;
use super::views::wire::WireView;
use super::worker::file_jobs::FileJob;
use super::worker::harness::HarnessJob;
use super::worker::login::LoginPage;
use super::worker::resources::Watch;
use super::worker::{Reply, Request};
use crate::config::ConfigLoader;
use crate::demo::{DemoHome, Ledger};
use crate::engine::{Call, QuestionChannel, State};
use crate::runtime::Action;
use crate::session::{CallLocator, CallRef, Listing, Session, Severity, Store};
use notifications::PendingOutcome;
use travel::Player;

const TOAST_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewId {
    Calls,
    Attention,
    Catalog,
    Wire,
    Stats,
    Agent,
}

/// Something that the state cannot do for itself.
pub enum Effect {
    Request(Request),
    Copy(String),
    /// Calls the operator, who may be in another window.
    Alert(String),
    Edit(String),
    Save(CallRef),
    OpenFiles(CallRef),
    FileJob(FileJob),
    ListSessions {
        is_for_picker: bool,
    },
    Quit,
}

pub struct Demo<'a> {
    pub stage: &'a DemoHome,
    pub ledger: Ledger,
    pub narration: &'static str,
    /// Whether the scenes are over, and the rest is up to the operator.
    pub is_finished: bool,
}

pub struct App<'a> {
    pub source: ConfigLoader,
    pub sessions: OpenSessions,
    pub theme: Theme,
    pub theme_name: String,
    pub colour_depth: Depth,
    /// Whether this shows the user's own sessions and peers, and not only some files.
    pub is_live: bool,
    pub demo: Option<Demo<'a>>,
    pub view: ViewId,
    pub calls: CallList,
    pub attention: CallList,
    /// The same with no filter, so that the count in the header never hides a call that waits.
    pub waiting: CallList,
    pub catalog: CatalogView,
    pub wire: WireView,
    pub stats: StatsView,
    pub agent: AgentView,
    /// Whether the config names a model.
    pub has_model: bool,
    pub player: Player,
    pub details: Details,
    pub filter_text: String,
    /// The last is on top, and has the keyboard.
    pub overlays: Vec<Overlay>,
    pub toast: Option<(String, Severity, Instant)>,
    pub hits: Hits,
    pub effects: Vec<Effect>,
    /// The sessions that this process owns, whose calls end if it does.
    pub owned_sessions: Vec<PathBuf>,
    /// When the selection moved by itself, while a key might still be meant for the call before.
    pub selection_moved_at: Option<Instant>,
    /// Whether the terminal is too small to show anything.
    pub too_small: bool,
    /// A call to select as soon as it has been read.
    pub select_when_read: Option<CallLocator>,
    /// The call that a move through time was about, to select once the list has it.
    pub select_after_seek: Option<CallRef>,
    pub pending_outcomes: Vec<PendingOutcome>,
    pub countdown_drawn_at: Instant,
    /// The held calls that the operator has been called for.
    pub announced_holds: HashSet<CallRef>,
    /// The same for the questions that wait for an answer.
    pub announced_questions: HashSet<QuestionRef>,
    pub elicitations: HashMap<QuestionRef, Elicitation>,
    /// When a key was last pressed, unless it was the one that sent something.
    pub last_key_at: Option<Instant>,
    pub watches: HashSet<Watch>,
    /// The login pages that wait for a person.
    pub logins: Vec<LoginPage>,
    /// Whether a server has yet to say what a field could be.
    pub is_completing: bool,
}

impl<'a> App<'a> {
    pub fn new(source: ConfigLoader, start: Start<'a>, theme: Option<&str>, depth: Depth) -> Result<App<'a>> {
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
            sessions: OpenSessions::new(Store { home: source.home.clone() }, is_live),
            source,
            theme,
            theme_name,
            colour_depth: depth,
            is_live,
            demo: None,
            view: ViewId::Calls,
            calls: CallList::of_all(),
            attention: CallList::of_attention(),
            waiting: CallList::of_attention(),
            catalog: CatalogView::default(),
            wire: WireView::default(),
            stats: StatsView::default(),
            agent: AgentView::default(),
            has_model: config.model.is_some(),
            player: Player::default(),
            details: Details::default(),
            filter_text: String::new(),
            overlays: Vec::new(),
            toast: None,
            hits: Hits::default(),
            effects: Vec::new(),
            owned_sessions: Vec::new(),
            selection_moved_at: None,
            too_small: false,
            select_when_read: None,
            select_after_seek: None,
            pending_outcomes: Vec::new(),
            countdown_drawn_at: Instant::now(),
            announced_holds: HashSet::new(),
            announced_questions: HashSet::new(),
            elicitations: HashMap::new(),
            last_key_at: None,
            watches: HashSet::new(),
            logins: Vec::new(),
            is_completing: false,
        };
        if is_live {
            if !config.ignored_by_taps().is_empty() {
                app.sessions.errors.push("Taps ignore parts of ./indoubt.toml. Type :trust to review it.".into());
            }
            config.peers.into_iter().for_each(|peer| app.catalog.add(peer));
            app.sessions.errors.extend(config.warnings);
        }
        match start {
            Start::Live => app.effects.push(Effect::ListSessions { is_for_picker: false }),
            Start::Picker => app.effects.push(Effect::ListSessions { is_for_picker: true }),
            Start::Files(files) => files.iter().try_for_each(|file| app.sessions.open(file).map(drop))?,
            Start::Demo(stage) => {
                app.demo = Some(Demo { stage, ledger: Ledger::default(), narration: "", is_finished: false });
                app.request(Request::PlayDemo);
            }
        }
        Ok(app)
    }

    pub fn request(&mut self, request: Request) {
        self.effects.push(Effect::Request(request));
    }

    /// Turns to where a new call will appear. Were that left until the call has started, a key
    /// that repeats could open the same form and send it again.
    pub fn prepare_for_request(&mut self, request: &Request) {
        let is_new =
            matches!(request, Request::Call(_) | Request::Fetch(..) | Request::Replay { .. } | Request::Run(_));
        if is_new || matches!(request, Request::Act { .. } | Request::Sample { .. }) {
            self.last_key_at = None;
        }
        if matches!(request, Request::Run(HarnessJob::Playbook(..) | HarnessJob::Probe(_))) {
            self.calls.follow();
        }
        if matches!(request, Request::Run(HarnessJob::Converse(..))) {
            self.show_view(ViewId::Agent);
        } else if is_new {
            if !self.filter_text.is_empty() {
                self.set_filter("");
            }
            self.show_view(ViewId::Calls);
        }
    }

    pub fn show_toast(&mut self, text: impl Into<String>, tone: Severity) {
        self.toast = Some((text.into(), tone, Instant::now() + TOAST_TIME));
    }

    /// The list of calls that is on screen, or was last.
    pub fn call_list(&self) -> &CallList {
        if self.view == ViewId::Attention { &self.attention } else { &self.calls }
    }

    pub fn call_list_mut(&mut self) -> &mut CallList {
        if self.view == ViewId::Attention { &mut self.attention } else { &mut self.calls }
    }

    /// The call that an action would be about.
    pub fn selected(&self) -> Option<CallRef> {
        match self.view {
            ViewId::Calls | ViewId::Attention => self.call_list().selected(),
            ViewId::Catalog | ViewId::Stats => None,
            ViewId::Agent => self.agent.selected()?.spot,
            ViewId::Wire => {
                let call = self.wire_session()?.row_call(self.wire.row(self.wire.cursor.at)?)?;
                Some(CallRef { session: self.wire.session as u32, call: call as u32 })
            }
        }
    }

    pub fn get(&self, spot: CallRef) -> (&Session, &Call) {
        self.sessions.timeline.get(spot)
    }

    pub fn wire_session(&self) -> Option<&Session> {
        self.sessions.timeline.sessions.get(self.wire.session)
    }

    /// This process's calls that are out, or about to be.
    pub fn in_flight(&self) -> impl Iterator<Item = &Call> {
        let own = self
            .sessions
            .timeline
            .sessions
            .iter()
            .filter(|it| self.owned_sessions.iter().any(|path| path == it.path()));
        let active = own.flat_map(|session| session.state.calls_in_progress().map(|(_, call)| call));
        // A question that came as a request cannot outlast its connection.
        let is_out = |call: &Call| {
            call.state() == State::Running
                || call.open_question().is_some_and(|(_, question)| question.via == QuestionChannel::Request)
        };
        active.filter(move |call| call.target.is_work() && (call.parent.is_none() || call.is_step) && is_out(call))
    }

    pub fn handle_reply(&mut self, reply: Reply) {
        match reply {
            Reply::OwnedSessions(paths) => {
                paths.iter().for_each(|path| self.sessions.discover(path));
                self.owned_sessions = paths;
            }
            Reply::Started(handle) => {
                self.sessions.discover(&handle.path);
                self.select_when_read = Some(handle);
            }
            Reply::Acted { handle, attempts, action, told } => {
                self.sessions.discover(&handle.path);
                match action {
                    Action::Order { goal, .. } if told.is_empty() => {
                        self.pending_outcomes.push(PendingOutcome { handle, attempts, goal: Some(goal) })
                    }
                    Action::Cancel | Action::CancelTasks { .. } => {
                        self.show_toast(told, Severity::Plain);
                        self.pending_outcomes.push(PendingOutcome { handle, attempts, goal: None })
                    }
                    _ if told.contains('\n') => self.offer_rule(self.sessions.locate(&handle), told),
                    _ => self.show_toast(told, Severity::Plain),
                }
            }
            Reply::ToolsListed { peer, dropped } => {
                let shelf = self.catalog.peer_entry(&peer);
                // A server that fails to list tools may still have resources.
                (shelf.listing.is_due, shelf.error) = (true, dropped.as_ref().err().cloned());
                shelf.dropped = dropped.unwrap_or_default();
            }
            Reply::ResourcesListed { peer, trouble } => {
                let listing = &mut self.catalog.peer_entry(&peer).listing;
                // Were a list that fails asked for at each change, a server that it crashes would never rest.
                (listing.in_flight, listing.is_due) = (false, listing.is_due && trouble.is_none());
                listing.error = trouble;
            }
            Reply::Completed { entry, start, values } => self.handle_completion(&entry, &start, values),
            Reply::WatchEnded(watch, problem) => {
                self.watches.remove(&watch);
                self.overlays.push(Overlay::notice("It is not watched", problem));
            }
            Reply::Login(news) => self.handle_login_event(news),
            Reply::Sampled(asked, result) => self.handle_sampled(asked, result),
            Reply::Narration(text) => self.demo.iter_mut().for_each(|demo| demo.narration = text),
            Reply::DemoFinished => {
                self.demo.iter_mut().for_each(|demo| demo.is_finished = true);
                let first = self.waiting.rows.first().map(|row| self.get(row.spot));
                self.select_when_read = first.map(|(session, call)| session.locator(call));
            }
            Reply::Report(report) => {
                self.toast = None;
                self.overlays.push(Overlay::Report(report));
            }
            Reply::Toast(text, tone) => self.show_toast(text, tone),
            Reply::ConversationStarted(handle) => {
                let session = self.sessions.open(&handle.path).ok();
                session.into_iter().for_each(|session| self.agent.choose(ConversationRef { session, id: handle.call }));
            }
            Reply::ProbePlanned { number, text } => self.confirm_probe(number, text),
            Reply::PrunePlanned { age, text } => self.confirm_pruning(age, text),
            Reply::Pruned { removed, text } => self.handle_pruned(&removed, text),
            Reply::Finished => {}
            Reply::Failed(text) => self.overlays.push(Overlay::notice("That did not work", text)),
        }
    }

    pub fn handle_sessions_listed(&mut self, listings: Vec<Listing>, is_for_picker: bool) {
        let wanted = listings.iter().filter(|it| self.is_live && (it.summary.live || it.summary.attention > 0));
        wanted.for_each(|listing| self.sessions.discover(&listing.path));
        let orphans: usize = listings.iter().filter(|it| !it.summary.live).map(|it| it.summary.orphans).sum();
        if orphans > 0 && !is_for_picker && self.overlays.is_empty() {
            let orphans = crate::util::text::plural(orphans, "orphan");
            self.show_toast(format!("Press 2: {orphans} from earlier may still be running."), Severity::Doubt);
        }
        if is_for_picker && listings.is_empty() {
            self.show_toast("There are no sessions yet.", Severity::Plain);
        } else if is_for_picker {
            let width = listings.iter().map(|it| it.summary.calls.to_string().len()).max().unwrap_or(0);
            let entry = |Listing { summary, path, bytes, .. }: Listing| {
                let started =
                    crate::session::format_local_time(crate::engine::Time(summary.started.as_microsecond()), "%F %T");
                let (calls, size) = (summary.calls, crate::util::text::size(bytes));
                let noun = if calls == 1 { "call " } else { "calls" };
                let label = format!("{started}  {calls:>width$} {noun} {size:>8}  {}", summary.peers.join(" "));
                (label, summary.status(), Choice::Session(path))
            };
            self.overlays.push(Overlay::Picker(Picker::new("Sessions", listings.into_iter().rev().map(entry))));
        }
    }
}

//! Everything that is on screen, and keeping it up to date.

pub mod events;
pub mod hints;
pub mod navigation;
pub mod notifications;
pub mod player;
pub mod replies;
pub mod tick;
pub mod travel;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::details::Details;
use super::details::summaries::Summaries;
use super::effect::Effect;
use super::hits::Hits;
use super::keymap::ViewId;
use super::overlays::Overlay;
use super::overlays::form::elicitation::Elicitation;
use super::question::QuestionRef;
use super::sessions::OpenSessions;
use super::shared::{Demo, Shared};
use super::theme::{Depth, Theme};
use super::views::Views;
use super::views::call_list::CallList;
use super::views::view::View;
use super::worker::harness::HarnessJob;
use super::worker::reply::ListPurpose;
use super::worker::request::Request;
use crate::config::ConfigLoader;
use crate::demo::{DemoHome, Ledger};
use crate::engine::{Call, Goal};
use crate::session::{CallLocator, CallRef, Filter, Session, Severity, Store};
use player::Player;

const TOAST_TIME: Duration = Duration::from_secs(4);

/// What the TUI shows first.
pub enum Start<'a> {
    /// The configured peers, and the user's sessions as they happen.
    Live,
    Picker,
    Files(Vec<PathBuf>),
    Demo(&'a DemoHome),
}

/// An action whose outcome will be shown once its call is idle.
pub struct PendingOutcome {
    pub locator: CallLocator,
    pub attempts: usize,
    /// A cancellation has none.
    pub goal: Option<Goal>,
}

/// Everything that is on screen. Events and replies change it, and it queues an [`Effect`] for whatever needs I/O.
pub struct App<'a> {
    pub shared: Shared<'a>,
    pub views: Views,
    /// The view that is on screen.
    pub view: ViewId,
    pub theme_name: String,
    pub colour_depth: Depth,
    pub player: Player,
    pub details: Details,
    pub summaries: Summaries,
    /// The last is on top, and has the keyboard.
    pub overlays: Vec<Overlay>,
    pub toast: Option<(String, Severity, Instant)>,
    pub hits: Hits,
    pub effects: Vec<Effect>,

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
    /// The held calls that the operator has been alerted to.
    pub announced_holds: HashSet<CallRef>,
    /// The open questions that the operator has been alerted to.
    pub announced_questions: HashSet<QuestionRef>,
    pub elicitations: HashMap<QuestionRef, Elicitation>,
    /// When a key was last pressed, unless it was the one that sent something.
    pub last_key_at: Option<Instant>,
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
            Start::Demo(demo_home) => (demo_home.source(), demo_home.source().load()?),
            _ => (source, config),
        };
        let shared = Shared {
            sessions: OpenSessions::new(Store { home: source.home.clone() }, is_live),
            source,
            theme,
            is_live,
            has_model: config.model.is_some(),
            demo: None,
            filter: Filter::default(),
            filter_text: String::new(),
            watches: HashSet::new(),
            logins: Vec::new(),
        };
        let mut app = App {
            shared,
            views: Views::default(),
            view: ViewId::Calls,
            theme_name,
            colour_depth: depth,
            player: Player::default(),
            details: Details::default(),
            summaries: Summaries::default(),
            overlays: Vec::new(),
            toast: None,
            hits: Hits::default(),
            effects: Vec::new(),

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
            is_completing: false,
        };
        if is_live {
            if !config.ignored_by_taps().is_empty() {
                app.shared
                    .sessions
                    .errors
                    .push("Taps ignore parts of ./indoubt.toml. Type :trust to review it.".into());
            }
            for peer in config.peers {
                app.views.catalog.add(peer);
            }
            app.shared.sessions.errors.extend(config.warnings);
        }
        match start {
            Start::Live => app.effects.push(Effect::ListSessions(ListPurpose::Startup)),
            Start::Picker => app.effects.push(Effect::ListSessions(ListPurpose::Picker)),
            Start::Files(files) => {
                for file in &files {
                    app.shared.sessions.open(file)?;
                }
            }
            Start::Demo(demo_home) => {
                app.shared.demo =
                    Some(Demo { demo_home, ledger: Ledger::default(), narration: "", is_finished: false });
                app.request(Request::PlayDemo);
            }
        }
        Ok(app)
    }

    pub fn request(&mut self, request: Request) {
        self.effects.push(Effect::Request(request));
    }

    /// Switches to the view in which a new call will appear. If that waited until the call had started, a key
    /// that repeats could open the same form and send it again.
    pub fn prepare_for_request(&mut self, request: &Request) {
        let is_new =
            matches!(request, Request::Call(_) | Request::Fetch(..) | Request::Replay { .. } | Request::Run(_));
        if is_new || matches!(request, Request::Act { .. } | Request::Sample { .. }) {
            self.last_key_at = None;
        }
        if matches!(request, Request::Run(HarnessJob::Playbook(..) | HarnessJob::Probe(_))) {
            self.views.calls.list.follow();
        }
        if matches!(request, Request::Run(HarnessJob::Converse(..))) {
            self.show_view(ViewId::Agent);
        } else if is_new {
            if !self.shared.filter_text.is_empty() {
                self.replace_filter("");
            }
            self.show_view(ViewId::Calls);
        }
    }

    pub fn show_toast(&mut self, text: impl Into<String>, severity: Severity) {
        self.toast = Some((text.into(), severity, Instant::now() + TOAST_TIME));
    }

    /// The list of calls that is on screen, or was last.
    pub fn call_list(&self) -> &CallList {
        if self.view == ViewId::Attention { &self.views.attention.list } else { &self.views.calls.list }
    }

    pub fn call_list_mut(&mut self) -> &mut CallList {
        if self.view == ViewId::Attention { &mut self.views.attention.list } else { &mut self.views.calls.list }
    }

    /// The call that an action would be about.
    pub fn selected(&self) -> Option<CallRef> {
        self.current_view().selected_call(self.shared.timeline())
    }

    pub fn get(&self, call_ref: CallRef) -> (&Session, &Call) {
        self.shared.sessions.timeline.get(call_ref)
    }

    pub fn current_view(&self) -> &dyn View {
        self.views.get(self.view)
    }

    /// Makes the details pane show what is selected.
    pub fn load_details(&mut self) {
        self.details.load(self.views.get(self.view), self.shared.timeline());
    }
}

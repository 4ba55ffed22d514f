//! Owns the parts of the TUI, and routes input, replies and ticks to them.

mod commands;
mod events;
mod replies;
pub mod tick;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::actions::agent_sessions::AgentOpener;
use super::actions::completion::Completion;
use super::actions::elicitation::Elicitations;
use super::actions::themes::ThemeChoice;
use super::agent_list::AgentList;
use super::effect::Effect;
use super::feedback::Feedback;
use super::hits::Hits;
use super::keymap::ViewId;
use super::notifications::alerts::Alerts;
use super::notifications::outcomes::PendingOutcomes;
use super::panes::Panes;
use super::player::Player;
use super::sessions::OpenSessions;
use super::shared::{Demo, Shared};
use super::theme::{Depth, Theme};
use super::typing::Typing;
use super::worker::agent_watcher::{AgentNews, AgentRequest};
use super::worker::harness::HarnessJob;
use super::worker::reply::ListPurpose;
use super::worker::request::Request;
use crate::config::ConfigLoader;
use crate::demo::{DemoHome, Ledger};
use crate::session::{Filter, Store};
use crate::util::progress::Task;

/// What the TUI shows first.
pub enum Start<'a> {
    /// The configured peers, and the user's sessions as they happen.
    Live,
    Picker,
    Files(Vec<PathBuf>),
    Demo(&'a DemoHome),
}

/// The state of the TUI. Only the event loop and `screen` see all of it: other code is given the parts that it needs.
pub struct App<'a> {
    pub shared: Shared<'a>,
    pub panes: Panes,
    pub feedback: Feedback,
    pub player: Player,
    pub typing: Typing,
    pub hits: Hits,
    /// Whether the terminal is too small to show anything.
    pub too_small: bool,
    /// Long work on another thread, such as an export.
    pub background_task: Option<Arc<Task>>,
    agent_opener: AgentOpener,
    alerts: Alerts,
    outcomes: PendingOutcomes,
    elicitations: Elicitations,
    completion: Completion,
    theme_choice: ThemeChoice,
}

impl<'a> App<'a> {
    pub fn new(loader: ConfigLoader, start: Start<'a>, theme: Option<&str>, depth: Depth) -> Result<App<'a>> {
        let is_live = !matches!(start, Start::Files(_));
        // A recording can be read whatever is wrong with the config.
        let config = if matches!(start, Start::Live) { loader.load()? } else { loader.load().unwrap_or_default() };
        let theme_name = theme.or(config.theme.as_deref()).unwrap_or(depth.default_theme()).to_owned();
        let theme = Theme::load(&theme_name, &loader.home.themes(), depth)?;
        let (loader, config) = match &start {
            Start::Demo(demo_home) => (demo_home.loader(), demo_home.loader().load()?),
            _ => (loader, config),
        };
        let mut shared = Shared {
            sessions: OpenSessions::new(Store { home: loader.home.clone() }, is_live),
            agents: AgentList::default(),
            loader,
            theme,
            is_live,
            has_model: config.model.is_some(),
            demo: None,
            filter: Filter::default(),
            filter_text: String::new(),
            watches: HashSet::new(),
            logins: Vec::new(),
        };
        let mut panes = Panes::default();
        let mut feedback = Feedback::default();
        if is_live {
            if !config.ignored_by_taps().is_empty() {
                shared.sessions.errors.push("Taps ignore parts of ./indoubt.toml. Type :trust to review it.".into());
            }
            for peer in config.peers {
                panes.views.catalog.add(peer);
            }
            shared.sessions.errors.extend(config.warnings);
        }
        let mut agent_opener = AgentOpener::default();
        if matches!(start, Start::Live | Start::Picker) {
            agent_opener = AgentOpener::following();
            feedback.effects.push(Effect::Agents(AgentRequest::List));
        }
        match start {
            Start::Live => feedback.effects.push(Effect::ListSessions(ListPurpose::Startup)),
            Start::Picker => {
                agent_opener.keep_view();
                feedback.effects.push(Effect::ListSessions(ListPurpose::Picker));
            }
            Start::Files(files) => {
                for file in &files {
                    shared.sessions.open(file)?;
                }
            }
            Start::Demo(demo_home) => {
                shared.demo = Some(Demo { demo_home, ledger: Ledger::default(), narration: "", is_finished: false });
                feedback.request(Request::PlayDemo);
            }
        }
        Ok(App {
            shared,
            panes,
            feedback,
            player: Player::default(),
            typing: Typing::default(),
            hits: Hits::default(),
            too_small: false,
            background_task: None,
            agent_opener,
            alerts: Alerts::default(),
            outcomes: PendingOutcomes::default(),
            elicitations: Elicitations::default(),
            completion: Completion::default(),
            theme_choice: ThemeChoice::new(theme_name, depth),
        })
    }

    pub fn handle_agent_news(&mut self, news: AgentNews) {
        self.agent_opener.handle(news, &mut self.shared, &mut self.panes, &mut self.feedback);
    }

    /// Switches to the view in which a new call will appear. If the switch waited until the call had started, a
    /// repeating key could open the same form and send it again.
    pub fn prepare_for_request(&mut self, request: &Request) {
        let App { shared, panes, feedback, typing, .. } = self;
        let is_new =
            matches!(request, Request::Call(_) | Request::Fetch(..) | Request::Replay { .. } | Request::Run(_));
        if is_new || matches!(request, Request::Act { .. } | Request::Sample { .. }) {
            typing.last_key_at = None;
        }
        if matches!(request, Request::Run(HarnessJob::Playbook(..) | HarnessJob::Probe(_))) {
            panes.views.calls.list.follow();
        }
        if matches!(request, Request::Run(HarnessJob::Converse(..))) {
            panes.show(ViewId::Agent, shared, feedback);
        } else if is_new {
            panes.clear_filter(shared);
            panes.show(ViewId::Calls, shared, feedback);
        }
    }
}

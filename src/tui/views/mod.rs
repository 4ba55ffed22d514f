//! The views. Each is a struct that owns its state, its keys and its drawing, behind the [`View`] trait.
//!
//! To add one, write its module, register it in this file, and give it a `ViewId` and a key in `keymap.rs`.

pub mod agent;
pub mod attention;
pub mod call_list;
pub mod calls;
pub mod catalog;
pub mod incremental;
pub mod session_list;
pub mod stats;
pub mod wire;

use super::keymap::ViewId;
use super::shared::Shared;
use super::view::{Change, View};
use agent::AgentView;
use attention::AttentionView;
use calls::CallsView;
use catalog::CatalogView;
use session_list::SessionsView;
use stats::StatsView;
use wire::WireView;

#[derive(Default)]
pub struct Views {
    pub calls: CallsView,
    pub attention: AttentionView,
    pub catalog: CatalogView,
    pub wire: WireView,
    pub stats: StatsView,
    pub agent: AgentView,
    pub sessions: SessionsView,
}

impl Views {
    pub fn get(&self, id: ViewId) -> &dyn View {
        match id {
            ViewId::Calls => &self.calls,
            ViewId::Attention => &self.attention,
            ViewId::Catalog => &self.catalog,
            ViewId::Wire => &self.wire,
            ViewId::Stats => &self.stats,
            ViewId::Agent => self.agent.view(),
            ViewId::Sessions => &self.sessions,
        }
    }

    pub fn get_mut(&mut self, id: ViewId) -> &mut dyn View {
        match id {
            ViewId::Calls => &mut self.calls,
            ViewId::Attention => &mut self.attention,
            ViewId::Catalog => &mut self.catalog,
            ViewId::Wire => &mut self.wire,
            ViewId::Stats => &mut self.stats,
            ViewId::Agent => self.agent.view_mut(),
            ViewId::Sessions => &mut self.sessions,
        }
    }

    /// Passes a change to every view, whether or not it is on screen.
    pub fn broadcast(&mut self, change: Change, shared: &Shared<'_>) {
        for id in ViewId::ALL {
            self.get_mut(id).apply(change, shared);
        }
    }
}

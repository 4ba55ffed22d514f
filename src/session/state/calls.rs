//! The calls of a session, by index and by id, and the tree that they make.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::call_list::CallList;
use super::methods;
use super::paging::{PageFile, PagedMap, PositionTable};
use super::peers::Peers;
use crate::engine::{Call, CallId, CallIndex, CallKind, CallTarget, Caller, Callers, Digest, Rules, RunRequest, Time};
use crate::journal;
use crate::protocol::mcp::ClientInfo;

/// How many distinct sets of rules are searched for one to share.
const SHARED_RULES: usize = 64;
/// How many of the latest calls are searched for a target or a caller to share.
const RECENT_CALLS: usize = 4;

/// Dereferences to the calls, in the order in which they began.
#[derive(Default)]
pub struct CallTable {
    calls: CallList,
    indices: HashMap<CallId, CallIndex>,
    /// The indices of the calls that have been paged out.
    old_indices: PositionTable,
    children: PagedMap<CallIndex, Vec<CallIndex>>,
    /// Calls share equal targets and rules, to save memory.
    targets: HashSet<Arc<CallTarget>>,
    rules: Vec<Arc<Rules>>,
    /// A tool's rules, a client, and those rules with that client's profile.
    client_rules: Vec<(Arc<Rules>, ClientInfo, Arc<Rules>)>,
    /// The lowest index of a call that has changed since a viewer last reset this field.
    pub first_changed: Option<CallIndex>,
}

impl Deref for CallTable {
    type Target = CallList;

    fn deref(&self) -> &CallList {
        &self.calls
    }
}

impl DerefMut for CallTable {
    fn deref_mut(&mut self) -> &mut CallList {
        &mut self.calls
    }
}

impl CallTable {
    pub(super) fn index_of(&self, id: CallId) -> Option<CallIndex> {
        self.indices.get(&id).copied().or_else(|| self.old_indices.get(id.as_number()).map(CallIndex::new))
    }

    /// Adds a call, and returns its index. An earlier call with the same id can no longer be found by that id.
    pub(super) fn push(&mut self, call: Call) -> CallIndex {
        let id = call.id;
        let index = self.calls.push(call);
        self.indices.insert(id, index);
        index
    }

    /// Leaves only a stub of a call, which no list shows and its id does not find.
    pub(super) fn evict(&mut self, index: CallIndex) {
        let call = &mut self.calls[index];
        call.evict();
        // The table of ids then stays small enough for the CPU's cache, which saves a tenth of the time.
        if self.indices.get(&call.id) == Some(&index) {
            self.indices.remove(&call.id);
        }
    }

    pub(super) fn page_out(&mut self, file: &Arc<PageFile>, now: Time) -> io::Result<()> {
        self.children.page_out(file)?;
        self.calls.page_out(file, now, |index, call| {
            if self.indices.get(&call.id) == Some(&index)
                && self.old_indices.insert(file, call.id.as_number(), index.position()).is_ok()
            {
                self.indices.remove(&call.id);
            }
            // Each resource's URI is a target of its own.
            self.targets.clear();
        })
    }

    pub(in crate::session) fn mark_changed(&mut self, index: CallIndex) {
        self.first_changed = Some(self.first_changed.map_or(index, |first| first.min(index)));
    }

    pub(super) fn add_child(&mut self, parent: CallIndex, child: CallIndex) {
        self.calls[child].is_step = matches!(self.calls[parent].kind(), CallKind::Group | CallKind::Turn);
        self.children.get_or_default(parent).push(child);
    }

    pub(super) fn children(&self, call: CallIndex) -> &[CallIndex] {
        self.children.get(&call).map_or(&[], Vec::as_slice)
    }

    pub(super) fn ancestors(&self, call: CallIndex) -> impl Iterator<Item = CallIndex> {
        let parent = |call: &CallIndex| self.index_of(self.calls[*call].parent?).filter(|parent| parent < call);
        std::iter::successors(Some(call), parent).skip(1)
    }

    pub(super) fn descendants(&self, call: CallIndex) -> Vec<CallIndex> {
        let mut found = self.children(call).to_vec();
        let mut next = 0;
        while let Some(&call) = found.get(next) {
            found.extend(self.children(call));
            next += 1;
        }
        found
    }

    pub(super) fn group_of(&self, call: CallIndex) -> Option<CallIndex> {
        std::iter::once(call).chain(self.ancestors(call)).find(|call| self.calls[*call].is_group())
    }

    pub(super) fn shared_target(
        &mut self,
        peers: &Peers,
        identity: Digest,
        method: &str,
        name: &str,
    ) -> Arc<CallTarget> {
        let is_same = |target: &&Arc<CallTarget>| {
            target.identity == identity && &*target.method == method && &*target.name == name
        };
        if let Some(same) = self.recent().map(|call| &call.target).find(is_same) {
            return same.clone();
        }
        // A tapped client can send any method, but only to a peer, and a group has no peer.
        let (peer, kind) = match journal::group_method::kind(method) {
            Some(group) if identity == Digest::default() => (group, CallKind::Group),
            _ => (peers.name_of(identity), methods::kind_of(method)),
        };
        let target = CallTarget { peer: peer.into(), identity, method: method.into(), name: name.into(), kind };
        self.targets.get_or_insert(Arc::new(target)).clone()
    }

    pub(super) fn shared_callers(&self, caller: &Caller) -> Callers {
        let alone = Callers::from(caller.clone());
        self.recent().map(|call| &call.callers).find(|callers| **callers == alone).cloned().unwrap_or(alone)
    }

    pub(super) fn with_shared_rules(&mut self, request: RunRequest) -> RunRequest {
        RunRequest { rules: self.shared_rules(request.rules.clone()), ..request }
    }

    pub(super) fn shared_rules(&mut self, rules: Arc<Rules>) -> Arc<Rules> {
        let known = self.rules.iter().find(|known| **known == rules).cloned();
        if known.is_none() && self.rules.len() < SHARED_RULES {
            self.rules.push(rules.clone());
        }
        known.unwrap_or(rules)
    }

    /// A tool's rules with what is known of the client that has called it.
    pub(super) fn rules_with_client(&mut self, of_tool: Arc<Rules>, client: ClientInfo) -> Arc<Rules> {
        if client.name.is_none() {
            return of_tool;
        }
        if let Some((.., known)) = self.client_rules.iter().find(|known| known.1 == client && known.0 == of_tool) {
            return known.clone();
        }
        let mut rules = of_tool.clone();
        client.apply_to(Arc::make_mut(&mut rules));
        if self.client_rules.len() < SHARED_RULES {
            self.client_rules.push((of_tool, client, rules.clone()));
        }
        rules
    }

    fn recent(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().rev().take(RECENT_CALLS)
    }
}

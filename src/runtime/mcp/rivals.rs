//! Finds rivals: other writes whose effect a lookup could mistake for that of the call being verified.

use std::time::Duration;

use serde_json::Value;

use crate::config::{Lookup, Rivals, ToolRules};
use crate::engine::{Call, CallId, Digest, Key, Time};
use crate::journal;
use crate::runtime::arguments::{LookupError, fill_lookup, recorded};
use crate::runtime::driver::CallDriver;
use crate::runtime::recording::hashing::HashKey;
use crate::secrets::mask::Reveal;
use crate::session::{self, Selection, Session, timestamp};

/// File times are coarse, and a session's last effect may show a while after its last record.
const FILE_TIME_SLACK: Duration = Duration::from_secs(2);

pub struct RivalSearch<'a> {
    /// The call being verified.
    pub driver: &'a CallDriver,
    pub rules: &'a ToolRules,
    pub lookup: &'a Lookup,
}

impl RivalSearch<'_> {
    /// A write in any session whose effect this lookup may have begun to see at `since` or later.
    /// The calls of a `probe` are no rivals to each other.
    pub fn find(&self, since: Time, probe: Option<CallId>) -> Result<Option<CallId>, session::Error> {
        // An earlier write's effect may have been too new for the baseline to show.
        let since = since - self.rules.verify.as_ref().map(|verify| verify.lag).unwrap_or_default();
        let arguments = self.driver.arguments()?.0;
        let by_value = self.lookup_by_value(&arguments, self.driver.call().sent_key());
        let by_value = by_value.as_ref();
        let own = self.driver.recorder.session();
        if let Some(rival) = self.find_in(&own, by_value, since, probe)? {
            return Ok(Some(rival));
        }
        // Each session has a steady clock of its own, so they are compared by the wall clock.
        let since = since - clock_drift(&own);
        let quiet_before = since - self.rules.rules.settle.unwrap_or_default() - FILE_TIME_SLACK;
        let selection = Selection::Where(&|other| other.is_notable || other.modified >= quiet_before);
        for listing in self.driver.recorder.store.select_for_search(selection)? {
            let is_quiet = listing.modified < timestamp(quiet_before) && listing.summary.unsettled == 0;
            if is_quiet || listing.path == own.path() {
                continue;
            }
            let other = Session::load(&listing.path)?;
            if let Some(rival) = self.find_in(&other, by_value, since - clock_drift(&other), None)? {
                return Ok(Some(rival));
            }
        }
        Ok(None)
    }

    /// The lookup that our rule gives with some arguments, in a form that is equal for `40` and `40.0`.
    fn lookup_by_value(&self, arguments: &Value, key: Option<&Key>) -> Option<Lookup> {
        fill_lookup(self.rules.verify.as_ref()?, &with_numbers_by_value(arguments), key).ok()
    }

    /// Another write shares the lookup if its own rule gives that lookup, or if our rule does with its arguments. A
    /// write is ruled out if its own rule uses another tool. `by_value` is our own [`Self::lookup_by_value`].
    fn find_in(
        &self,
        session: &Session,
        by_value: Option<&Lookup>,
        since: Time,
        probe: Option<CallId>,
    ) -> Result<Option<CallId>, journal::Error> {
        let RivalSearch { rules, lookup, .. } = *self;
        // Peers are matched by name: one server started from two directories may keep one ledger.
        let target = self.driver.call().target.clone();
        let counts_related = rules.verify.as_ref().is_some_and(|verify| verify.rivals == Rivals::Related);
        let is_candidate = |call: &Call| {
            call.id != self.driver.id
                && (probe.is_none() || call.parent != probe)
                && call.target.peer == target.peer
                && call.is_present()
                && (counts_related || call.rules.verify.as_ref().is_none_or(|verify| verify.tool == lookup.tool))
        };
        let hashed =
            HashKey::load(&self.driver.recorder.store.home)?.map(|hash_key| hash_key.digest(&lookup.digest().0));
        let keyed = self.driver.recorder.sink.with_masker(|masker| masker.keyed_if_used(lookup.digest()))?;
        let is_ours = |digest: Digest| [Some(lookup.digest()), hashed, keyed].contains(&Some(digest));
        for call in session.calls().writes_showing_after(since).filter(|call| is_candidate(call)) {
            let call = &*call;
            let arguments: Value = recorded(session, call, Reveal::Everything)?.0;
            let filled = rules.verify.as_ref().map(|verify| fill_lookup(verify, &arguments, call.key.as_ref()));
            // The server may have a default for an argument that a write left out, and that may be our value.
            let may_default = call.target.name == target.name
                && matches!(filled, Some(Err(LookupError::MissingValue(_))))
                && !session.withheld().lacks_arguments(call)?;
            let ours = filled.and_then(Result::ok);
            let mut lookups = call
                .verifications()
                .iter()
                .map(|record| record.run.lookup)
                .filter(|digest| *digest != Digest::default());
            // If a write's arguments are gone, only a different lookup by the same rule shows that its effect is
            // elsewhere.
            let is_elsewhere = call.target.name == target.name && lookups.clone().next().is_some();
            let is_unknown = ours.is_none()
                && !is_elsewhere
                && (session.withheld().lacks_arguments(call)?
                    || session.withheld().lost_secret_in_arguments(call)?.is_some());
            if ours.as_ref() == Some(lookup)
                || (counts_related && lookup.is_related_to(&arguments))
                || (by_value.is_some() && self.lookup_by_value(&arguments, call.key.as_ref()).as_ref() == by_value)
                || may_default
                || is_unknown
                || lookups.any(is_ours)
            {
                return Ok(Some(call.id));
            }
        }
        Ok(None)
    }
}

/// A value with each number written in one way. A JSONPath filter compares numbers as doubles, and so does this.
fn with_numbers_by_value(value: &Value) -> Value {
    match value {
        // Adding zero turns -0 into 0.
        Value::Number(number) => number.as_f64().map_or_else(|| value.clone(), |double| (double + 0.0).into()),
        Value::Array(items) => items.iter().map(with_numbers_by_value).collect(),
        Value::Object(members) => members.iter().map(|(name, member)| (name, with_numbers_by_value(member))).collect(),
        _ => value.clone(),
    }
}

/// How far a session's steady clock has moved apart from the wall clock, in either direction.
fn clock_drift(session: &Session) -> Duration {
    let last = session.state.last_moment();
    last.wall.since(last.steady).max(last.steady.since(last.wall))
}

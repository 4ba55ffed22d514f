//! Reads and restores content that a recording may not keep, but that this process may still have.

use serde_json::Value;

use super::payloads::arguments_in;
use crate::engine::{Call, CallId};
use crate::journal::payload_cache::{self, CachePartition};
use crate::journal::{self, Record, placeholder};
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;

/// The secrets and payloads that a session has masked or replaced with hashes.
#[derive(Clone, Copy)]
pub struct Withheld<'a> {
    pub(in crate::session) session: &'a Session,
}

impl Withheld<'_> {
    /// The mask of a secret in a call's arguments whose value this process does not have, if there is one.
    pub fn lost_secret_in_arguments(self, call: &Call) -> Result<Option<String>, journal::Error> {
        Ok(mask::first_ours(
            &self.session.with_reveal(Reveal::Everything, || self.session.payloads().arguments(call))?.0,
        ))
    }

    /// Like [`Withheld::lost_secret_in_arguments`], for a call's answer.
    pub fn lost_secret_in_answer(self, call: &Call) -> Result<Option<String>, journal::Error> {
        let answer = self.session.with_reveal(Reveal::Everything, || self.session.payloads().answer(call))?;
        Ok(answer.and_then(|answer| mask::first_ours(answer.json())))
    }

    /// A task's id as its peer knows it. A credential in the id that cannot be restored stays a marked mask.
    pub fn exact_task_id(self, call: CallId, id: &str) -> Result<String, journal::Error> {
        if mask::lookalikes(id).next().is_none() {
            return Ok(id.to_owned());
        }
        let Some(index) = self.session.state.call_index(call) else { return Ok(id.to_owned()) };
        for row in self.session.rows().about(index) {
            let line = self
                .session
                .with_reveal(Reveal::MarkedMasks, || self.session.reader.fetch(self.session.state.records.line(row)))?;
            let line = String::from_utf8_lossy(&line);
            if mask::unmarked(&line).contains(id) {
                return Ok(mask::reveal_text(&mask::mark_as_in(id, &line), Reveal::Everything));
            }
        }
        Ok(id.to_owned())
    }

    /// Whether a call's arguments were withheld, and are not cached either.
    pub fn lacks_arguments(self, call: &Call) -> Result<bool, journal::Error> {
        Ok(placeholder::is_withheld(&self.session.payloads().arguments(call)?.0))
    }

    /// Whether a call's arguments were withheld, cached or not.
    pub fn includes_arguments(self, call: &Call) -> Result<bool, journal::Error> {
        Ok(placeholder::is_withheld(&self.recorded_arguments(call)?))
    }

    /// A call's arguments as they are in the file.
    pub fn recorded_arguments(self, call: &Call) -> Result<String, journal::Error> {
        let line = self.line_of_arguments(call)?;
        let record = serde_json::from_slice::<Record<'_>>(&line).ok();
        Ok(record.and_then(|record| arguments_in(record.event, call)).map(|(json, _)| json).unwrap_or_default())
    }

    /// Caches `whole` as a call's arguments, if the recording withheld them and the cache lacks them.
    pub fn cache_arguments(self, call: &Call, whole: &str) -> Result<(), journal::Error> {
        let line = self.line_of_arguments(call)?;
        let recorded = self.recorded_arguments(call)?;
        if self.lacks_arguments(call)? {
            payload_cache::insert(
                CachePartition::Decisions,
                &line,
                String::from_utf8_lossy(&line).replacen(&recorded, whole, 1).into(),
            );
        }
        Ok(())
    }

    /// Restores the masked secrets in a call's arguments from an `equal` request, and caches the result.
    pub fn cache_secrets(self, call: &Call, equal: &Value) -> Result<(), journal::Error> {
        let span = self.session.state.records.line(call.arguments.0 as usize);
        let (line, arguments) = self.session.with_reveal(Reveal::MarkedMasks, || {
            (self.session.reader.fetch(span), self.session.payloads().arguments(call))
        });
        let marked = arguments?.0;
        let Ok(mut whole) = crate::util::json::parse_bounded::<Value>(&marked) else { return Ok(()) };
        fill_masks(&mut whole, equal);
        let line = String::from_utf8_lossy(&line?).replacen(&marked, &whole.to_string(), 1);
        payload_cache::insert(CachePartition::Decisions, &self.line_of_arguments(call)?, line.into());
        Ok(())
    }

    fn line_of_arguments(self, call: &Call) -> Result<Vec<u8>, journal::Error> {
        self.session.reader.fetch_recorded(self.session.state.records.line(call.arguments.0 as usize))
    }
}

/// Replaces each string that has a marked mask in it with what `equal` has in the same place.
fn fill_masks(marked: &mut Value, equal: &Value) {
    match marked {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                fill_masks(item, &equal[index]);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                fill_masks(field, &equal[name]);
            }
        }
        Value::String(text) if mask::holds_ours(text) && mask::could_stand_for_value(&mask::unmarked(text), equal) => {
            *marked = equal.clone();
        }
        _ => {}
    }
}

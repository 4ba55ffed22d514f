//! The content that a recording may not keep, and that this process may still have.

use serde_json::Value;

use super::payloads::arguments_in;
use crate::engine::{Call, CallId};
use crate::journal::payload_cache::{self, CachePartition};
use crate::journal::{self, Record, placeholder};
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;

impl Session {
    /// Reads payloads whole where this process has cached them. Nothing that is written or
    /// exported may come from such a session.
    pub fn with_cached_payloads(mut self) -> Session {
        self.reader.enable_payload_cache();
        self
    }

    /// Reads payloads with something else in place of their masks.
    pub fn with_reveal<T>(&self, reveal: Reveal, read: impl FnOnce() -> T) -> T {
        let usual = self.reader.set_reveal(reveal);
        let read = read();
        self.reader.set_reveal(usual);
        read
    }

    /// The mask of a secret in a call's arguments whose value this process does not have, if there is one.
    pub fn lost_secret_in_arguments(&self, call: &Call) -> Result<Option<String>, journal::Error> {
        Ok(mask::first_ours(&self.with_reveal(Reveal::Everything, || self.arguments(call))?.0))
    }

    /// The same for its answer.
    pub fn lost_secret_in_answer(&self, call: &Call) -> Result<Option<String>, journal::Error> {
        let answer = self.with_reveal(Reveal::Everything, || self.answer(call))?;
        Ok(answer.and_then(|answer| mask::first_ours(answer.json())))
    }

    /// A task's id as its peer knows it. A credential in it that is gone leaves a marked mask.
    pub fn exact_task_id(&self, call: CallId, id: &str) -> Result<String, journal::Error> {
        if mask::lookalikes(id).next().is_none() {
            return Ok(id.to_owned());
        }
        let Some(index) = self.state.call_index(call) else { return Ok(id.to_owned()) };
        for row in self.span(index).filter(|row| self.row_call(*row) == Some(index)) {
            let line = self.with_reveal(Reveal::MarkedMasks, || self.reader.fetch(self.state.records.line(row)))?;
            let line = String::from_utf8_lossy(&line);
            if mask::unmarked(&line).contains(id) {
                return Ok(mask::reveal_text(&mask::mark_as_in(id, &line), Reveal::Everything));
            }
        }
        Ok(id.to_owned())
    }

    /// Whether a call's arguments were withheld, and are not cached either.
    pub fn lacks_arguments(&self, call: &Call) -> Result<bool, journal::Error> {
        Ok(placeholder::is_withheld(&self.arguments(call)?.0))
    }

    /// Whether a call's arguments were withheld, cached or not.
    pub fn is_withheld(&self, call: &Call) -> Result<bool, journal::Error> {
        Ok(placeholder::is_withheld(&self.recorded_arguments(call)?))
    }

    /// A call's arguments as they are in the file.
    pub fn recorded_arguments(&self, call: &Call) -> Result<String, journal::Error> {
        let line = self.line_of_arguments(call)?;
        let record = serde_json::from_slice::<Record<'_>>(&line).ok();
        Ok(record.and_then(|record| arguments_in(record.event, call)).map(|(json, _)| json).unwrap_or_default())
    }

    /// Has a call's arguments read as `whole` from now on, if they are gone.
    pub fn cache_arguments(&self, call: &Call, whole: &str) -> Result<(), journal::Error> {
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

    /// Has the secrets that are gone from a call's arguments read as they are in an equal request.
    pub fn cache_secrets(&self, call: &Call, equal: &Value) -> Result<(), journal::Error> {
        let span = self.state.records.line(call.arguments.0 as usize);
        let (line, arguments) =
            self.with_reveal(Reveal::MarkedMasks, || (self.reader.fetch(span), self.arguments(call)));
        let marked = arguments?.0;
        let Ok(mut whole) = crate::util::json::parse_bounded::<Value>(&marked) else { return Ok(()) };
        fill_masks(&mut whole, equal);
        let line = String::from_utf8_lossy(&line?).replacen(&marked, &whole.to_string(), 1);
        payload_cache::insert(CachePartition::Decisions, &self.line_of_arguments(call)?, line.into());
        Ok(())
    }

    fn line_of_arguments(&self, call: &Call) -> Result<Vec<u8>, journal::Error> {
        self.reader.fetch_recorded(self.state.records.line(call.arguments.0 as usize))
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

//! The content that a recording may not keep, and that this process may still have.

use super::Session;
use crate::call::Call;
use crate::journal::overlay::{self, Shelf};
use crate::journal::{self, Event, Record, marker};
use crate::rpc::{Message, texts_of};

impl Session {
    /// Has bodies read whole where this process remembers them. Nothing that is written or
    /// exported may come from such a session.
    pub fn recalling(mut self) -> Session {
        self.reader.recall();
        self
    }

    /// Whether a call's arguments were withheld, and are not remembered either.
    pub fn lacks_arguments(&self, call: &Call) -> Result<bool, journal::Error> {
        Ok(marker::is_withheld(&self.arguments(call)?.0))
    }

    /// Whether a call's arguments were withheld, remembered or not.
    pub fn is_withheld(&self, call: &Call) -> Result<bool, journal::Error> {
        Ok(marker::is_withheld(&self.recorded_arguments(call)?))
    }

    /// A call's arguments as they are in the file.
    pub fn recorded_arguments(&self, call: &Call) -> Result<String, journal::Error> {
        let line = self.line_of_arguments(call)?;
        let json = serde_json::from_slice::<Record<'_>>(&line).ok().and_then(|record| match record.event {
            Event::Intent(journal::Intent { arguments, .. })
            | Event::Prepare(journal::Prepare { arguments: Some(arguments), .. })
            | Event::Approve(journal::Approve { arguments: Some(arguments), .. })
            | Event::Resume(journal::Resume { arguments: Some(arguments), .. }) => {
                Some(arguments.json.get().to_owned())
            }
            Event::Inherit(it) => Some(it.arguments.json.get().to_owned()),
            Event::Send(frame) | Event::Ask(frame) if crate::a2a::has_method(&call.subject.method) => {
                Some(crate::a2a::Asking::of(&frame, &frame.payload().lossy().0)?.arguments().to_owned())
            }
            Event::Send(frame) | Event::Ask(frame) => {
                let texts = texts_of(&frame).0;
                Some(texts.iter().flat_map(|text| Message::parse(text)).nth(call.member.into())?.arguments().to_owned())
            }
            _ => None,
        });
        Ok(json.unwrap_or_default())
    }

    /// Has a call's arguments read as `whole` from now on, if they are gone.
    pub fn remember_arguments(&self, call: &Call, whole: &str) -> Result<(), journal::Error> {
        let (line, recorded) = (self.line_of_arguments(call)?, self.recorded_arguments(call)?);
        if self.lacks_arguments(call)? {
            overlay::keep(Shelf::Decisions, &line, String::from_utf8_lossy(&line).replacen(&recorded, whole, 1).into());
        }
        Ok(())
    }

    fn line_of_arguments(&self, call: &Call) -> Result<Vec<u8>, journal::Error> {
        self.reader.fetch_recorded(self.fold.rows[call.arguments.0 as usize].place())
    }
}

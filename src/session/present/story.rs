//! The labelled facts in a call's story. The CLI and the TUI choose which to show, in what order and style.

use crate::engine::{Call, Explainer, State};
use crate::session::{Session, format_local_time};
use crate::util::text::sanitize;

/// A part of a call's story, which gives any number of facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoryField {
    Started,
    Parent,
    Compensates,
    Key,
    /// The name that the call's MCP client gave.
    Client,
    /// The A2A version and binding.
    Dialect,
    Contract,
    /// The rule pack that some of its rules come from.
    Pack,
    Budget,
    /// The task that a send started.
    Task,
    /// Who made a call in a tap's session, which decides whether anything protects it.
    Origin,
    /// The call's id, and what its number of runs rests on.
    Basis,
    /// Notes and protocol violations together, in the order of the recording.
    NotesAndViolations,
    Notes,
}

/// One labelled line. Keys and ids are escaped. Notes and violations may span lines, so the view escapes those.
pub struct StoryFact {
    pub label: &'static str,
    pub text: String,
}

/// Describes a call for a person. No method reads the recording, so a view may call them for every frame.
#[derive(Clone, Copy)]
pub struct CallStory<'a> {
    session: &'a Session,
    call: &'a Call,
}

impl<'a> CallStory<'a> {
    pub fn new(session: &'a Session, call: &'a Call) -> CallStory<'a> {
        CallStory { session, call }
    }

    /// The facts for these fields, in their order.
    pub fn facts(self, fields: &[StoryField]) -> Vec<StoryFact> {
        fields.iter().flat_map(|field| self.facts_of(*field)).collect()
    }

    /// Whether the call succeeded at its only attempt, so that its result is all there is to print.
    pub fn is_smooth(call: &Call) -> bool {
        let ran_once = matches!(&call.attempts[..], [only] if only.succeeded()) && call.runs().max == 1;
        call.state() == State::Done && ran_once && call.faults().is_empty() && call.compensates().is_none()
    }

    /// Whether the call has no flag or note, and nobody paused, verified, resolved or retried it.
    pub fn is_uneventful(call: &Call) -> bool {
        call.flags().next().is_none()
            && call.notes().len() == call.violations().len()
            && call.faults().is_empty()
            && call.pauses().is_empty()
            && call.verifications().is_empty()
            && call.resolutions().is_empty()
            && call.client_requests().len() <= 1
    }

    fn facts_of(self, field: StoryField) -> Vec<StoryFact> {
        let CallStory { session, call } = self;
        let is_violation = |note: &String| call.violations().contains(note);
        let note = |text: &String| StoryFact {
            label: if is_violation(text) { "protocol" } else { "note" },
            text: text.clone(),
        };
        let (label, text) = match field {
            StoryField::NotesAndViolations => return call.notes().iter().map(note).collect(),
            StoryField::Notes => return call.notes().iter().filter(|text| !is_violation(text)).map(note).collect(),
            StoryField::Started => {
                let time = format_local_time(call.opened.wall, "%F %T");
                ("started", Some(format!("{time} in session {}", sanitize(session.id()))))
            }
            StoryField::Parent => ("part of", call.parent.map(|parent| format!("call {parent}"))),
            StoryField::Compensates => ("undoes", call.compensates().map(|undone| format!("call {undone}"))),
            StoryField::Key => {
                ("key", call.key.as_ref().map(|key| format!("{}{}", sanitize(key.as_str()), call.key_origin.note())))
            }
            StoryField::Client => ("client", call.rules.client.as_deref().map(|name| sanitize(name).into_owned())),
            StoryField::Dialect => {
                let dialect = session.state.call_index(call.id).and_then(|index| session.state.dialect(index));
                ("speaks", dialect.map(|dialect| dialect.to_string()))
            }
            StoryField::Contract => ("contract", Some(Explainer::new(call).contract())),
            StoryField::Pack => ("pack", call.rules.pack.as_ref().map(|pack| sanitize(&pack.describe()).into_owned())),
            StoryField::Budget => ("budget", call.budget(session.now()).map(|budget| budget.describe())),
            StoryField::Task => ("task", call.sent_task().map(|task| sanitize(task.id.as_str()).into_owned())),
            StoryField::Origin => ("from", self.origin().map(str::to_owned)),
            StoryField::Basis => ("call", Some(self.basis())),
        };
        text.map(|text| StoryFact { label, text }).into_iter().collect()
    }

    fn origin(self) -> Option<&'static str> {
        if !self.session.state.is_tap {
            None
        } else if !self.call.client_requests().is_empty() {
            Some("your agent, through the guard")
        } else if self.call.engine_run.is_none() {
            Some("your agent, forwarded as it was")
        } else {
            Some("indoubt, not your agent")
        }
    }

    fn basis(self) -> String {
        let call = self.call;
        if call.is_group() {
            return call.id.to_string();
        }
        format!("{} · runs {}, resting on: {}", call.id, call.runs(), call.basis().names().join(", "))
    }
}

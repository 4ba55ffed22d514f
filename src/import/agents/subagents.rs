//! Ties each subagent's thread to the call that started it.

use hashbrown::HashMap;

use crate::import::event_time::EventTime;
use crate::import::sink::Sink;
use crate::journal::{MessagePart, ThreadId};

/// How many of the latest calls are searched for one that could have started a thread.
const MAX_SEARCHED: usize = 256;

struct StartingCall {
    id: String,
    at: EventTime,
    name: String,
    prompt: String,
    has_thread: bool,
}

#[derive(Default)]
pub struct Subagents {
    calls: Vec<StartingCall>,
    /// The call that each thread is known to belong to.
    named: HashMap<ThreadId, String>,
    /// The call of each thread that has been announced.
    parents: HashMap<ThreadId, Option<String>>,
}

impl Subagents {
    pub fn add_call(&mut self, id: &str, at: EventTime, name: String, prompt: &str) {
        self.calls.push(StartingCall { id: id.into(), at, name, prompt: prompt.trim().into(), has_thread: false });
    }

    /// Notes that the file names this call as the thread's.
    pub fn link(&mut self, thread: &str, call: &str) {
        if !thread.is_empty() && !call.is_empty() {
            self.named.entry(ThreadId(thread.into())).or_insert_with(|| call.into());
        }
    }

    /// The id of the call that started a thread, whose first record has this text. A new thread is announced.
    ///
    /// Where no file names the call, it is the one with the thread's prompt, or else the latest that has no thread.
    pub fn enter(&mut self, thread: &ThreadId, at: EventTime, text: &str, sink: &mut Sink) -> Option<String> {
        if thread.is_main() {
            return None;
        }
        if let Some(parent) = self.parents.get(thread) {
            return parent.clone();
        }
        let named = self.named.get(thread);
        let earlier = self.calls.iter_mut().rev().filter(|call| Some(&call.id) == named || call.at.time <= at.time);
        let best = earlier
            .take(MAX_SEARCHED)
            .filter(|call| named.map_or(!call.has_thread, |id| call.id == *id))
            .min_by_key(|call| call.prompt != text.trim());
        let (started_by, name) = match best {
            Some(call) => {
                call.has_thread = true;
                (Some(call.id.clone()), call.name.clone())
            }
            None => (named.cloned(), String::new()),
        };
        self.parents.insert(thread.clone(), started_by.clone());
        sink.report_message(at, thread, MessagePart::Subagent { started_by: started_by.clone(), name });
        started_by
    }
}

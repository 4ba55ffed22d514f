//! Tells a send's own tasks from the others in a list, and says when the list cannot.

use serde_json::Value;

use super::request::PAGE_SIZE;
use super::{Part, message};
use crate::engine::{Key, TaskId};
use crate::journal::placeholder;
use crate::secrets::mask;

/// Why a peer's list of tasks does not show how many a message started.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum InconclusiveList {
    #[error("the agent's answer is not a list of tasks")]
    NotAList,
    #[error("the agent may have more tasks than it lists, and gives no token for the rest")]
    NoPageToken,
    #[error("the agent has a task that may be this message's, and its history does not show the messageId")]
    UnattributedTask,
}

/// One search for the tasks that a message started.
pub struct Search<'a> {
    message: &'a Value,
    /// The message's key, and any other under which a tapped client sent it again.
    keys: &'a [Key],
    /// Only this message can have named the context.
    has_own_context: bool,
    found: Vec<TaskId>,
    /// Tasks that do not show the key, but may still be the message's. Some show no history at all.
    unclear: Vec<(TaskId, bool)>,
}

/// The keys of the user's messages in a task's history.
pub fn keys_in(task: &Value) -> impl Iterator<Item = &str> {
    let is_users =
        |message: &&Value| !message["role"].as_str().is_some_and(|role| role.to_lowercase().ends_with("agent"));
    task["history"].as_array().into_iter().flatten().filter(is_users).filter_map(message::key)
}

/// Follows one list of tasks from page to page.
#[derive(Default)]
pub struct Pager {
    listed: u64,
}

impl Pager {
    /// Counts the next page, and returns the token of the one after it, or why the list cannot be read to its end.
    pub fn advance(&mut self, page: &Value) -> Result<Option<String>, InconclusiveList> {
        // Protobuf's JSON leaves out an empty list, but then nothing that is not part of a page is there.
        let is_pages = |name: &String| ["tasks", "nextPageToken", "pageSize", "totalSize"].contains(&name.as_str());
        let count = match (&page["tasks"], page.as_object()) {
            (Value::Array(tasks), _) => tasks.len() as u64,
            (Value::Null, Some(fields)) if fields.keys().all(is_pages) => 0,
            _ => return Err(InconclusiveList::NotAList),
        };
        self.listed += count;
        let field = |name: &str, in_proto: &str| page.get(name).or(page.get(in_proto));
        let token = field("nextPageToken", "next_page_token");
        if let Some(token) = token.and_then(Value::as_str).filter(|token| !token.is_empty()) {
            return Ok(Some(token.to_owned()));
        }
        let total = field("totalSize", "total_size").and_then(Value::as_u64);
        let page_size = field("pageSize", "page_size").and_then(Value::as_u64);
        let is_full = count > 0 && (count >= PAGE_SIZE.into() || page_size == Some(count));
        let has_flag = field("hasMore", "has_more").is_some_and(|flag| *flag == true);
        if has_flag || total > Some(self.listed) || (is_full && token.is_none() && total.is_none()) {
            return Err(InconclusiveList::NoPageToken);
        }
        Ok(None)
    }
}

impl<'a> Search<'a> {
    pub fn new(message: &'a Value, keys: &'a [Key], has_own_context: bool) -> Search<'a> {
        Search { message, keys, has_own_context, found: Vec::new(), unclear: Vec::new() }
    }

    /// Adds a page of the message's own context.
    pub fn add_page(&mut self, page: &Value) {
        for task in page["tasks"].as_array().into_iter().flatten() {
            self.add(task);
        }
    }

    /// Adds the task that the message answers. If the task has moved on, the message may be the cause.
    pub fn add_answered(&mut self, task: &Value) {
        self.has_own_context = !super::task::phase_of(task).is_interrupted();
        self.add(task);
        for (_, is_anonymous) in &mut self.unclear {
            *is_anonymous = false;
        }
    }

    /// Adds a page from beyond the message's context, where another client may have used the same key.
    pub fn add_keyed(&mut self, page: &Value) {
        let keys = self.keys;
        let parts = Part::all_of(self.message);
        // If the message's parts were not kept, a task with its key may be its own, and so does not count as absent.
        if self.message.get(placeholder::FIELD).is_some() || mask::holds_ours(&self.message.to_string()) {
            let has_key = |task: &&Value| keys_in(task).any(|key| keys.iter().any(|own| own.as_str() == key));
            let tasks = page["tasks"].as_array().into_iter().flatten().filter(has_key);
            return self.unclear.extend(tasks.map(|task| (task["id"].as_str().unwrap_or_default().into(), false)));
        }
        let is_own = |entry: &Value| {
            keys.iter().any(|key| message::key(entry) == Some(key.as_str())) && Part::all_of(entry) == parts
        };
        let holds_message =
            |task: &&Value| task["history"].as_array().is_some_and(|history| history.iter().any(is_own));
        for task in page["tasks"].as_array().into_iter().flatten().filter(holds_message) {
            self.add(task);
        }
    }

    pub fn has_found(&self) -> bool {
        !self.found.is_empty()
    }

    fn add(&mut self, task: &Value) {
        let id = TaskId::from(task["id"].as_str().unwrap_or_default());
        let is_anonymous = keys_in(task).next().is_none();
        let is_elsewhere = message::context(self.message).zip(message::context(task)).is_some_and(|(a, b)| a != b);
        let is_earlier = self.message["referenceTaskIds"].as_array().is_some_and(|ids| ids.contains(&task["id"]));
        if self.found.contains(&id) {
            return;
        }
        if keys_in(task).any(|key| self.keys.iter().any(|own| own.as_str() == key)) && !id.as_str().is_empty() {
            self.found.push(id);
        } else if (is_anonymous || self.has_own_context) && !is_elsewhere && !is_earlier {
            self.unclear.retain(|(other, _)| *other != id);
            self.unclear.push((id, is_anonymous));
        }
    }

    /// The message's tasks, including those already `known`, or why they cannot be determined.
    pub fn finish(mut self, known: &[TaskId]) -> Result<Vec<TaskId>, InconclusiveList> {
        self.found.extend(self.unclear.extract_if(.., |(id, _)| known.contains(id)).map(|(id, _)| id));
        if self.unclear.is_empty() || self.found.len() > known.len() {
            return Ok(self.found);
        }
        match &self.unclear[..] {
            [(only, true)] if self.has_own_context && known.is_empty() && !only.as_str().is_empty() => {
                Ok(vec![only.clone()])
            }
            _ => Err(InconclusiveList::UnattributedTask),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn search(has_own_context: bool, tasks: &[(&str, &str, Option<&str>)]) -> Option<Vec<String>> {
        let message = json!({"contextId": "c"});
        let key = ["k".parse().unwrap()];
        let task = |(id, context, key): &(&str, &str, Option<&str>)| json!({"id": id, "contextId": context, "history": Vec::from_iter(key.map(|key| json!({"messageId": key})))});
        let mut search = Search::new(&message, &key, has_own_context);
        search.add_page(&json!({"tasks": tasks.iter().map(task).collect::<Vec<_>>()}));
        search.finish(&[]).ok().map(|ids| ids.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_task_that_may_be_ours_never_reads_as_absent() {
        assert_eq!(
            search(false, &[("a", "c", Some("k")), ("b", "c", Some("x")), ("d", "e", Some("k"))]).unwrap(),
            ["a", "d"]
        );
        assert_eq!(search(false, &[("b", "c", Some("x")), ("d", "e", None)]).unwrap(), [""; 0]);
        assert_eq!(search(true, &[("a", "c", None)]).unwrap(), ["a"]);
        assert_eq!(search(false, &[("a", "c", None)]), None);
        assert_eq!(search(true, &[("a", "c", Some("renamed"))]), None);
        assert_eq!(search(true, &[("a", "c", None), ("b", "c", None)]), None);
    }
}

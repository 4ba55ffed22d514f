//! The fields of a message that verdicts depend on. Whatever is not named here is withheld.

use FieldKind::*;

/// The role of a value, which follows from its place in the message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FieldKind {
    /// A string or a number that names something.
    Id,
    /// A number, a flag, or one of the protocols' own [words](is_keyword).
    Keyword,
    /// Content that is withheld, but whose presence matters.
    Text,
    /// Like `Text`, but the [keywords](REFUSAL_KEYWORDS) that show a refusal are kept, and so is the error's class.
    ErrorMessage,
    /// The same, where a cancellation is classified by a part of it.
    CancelReason,
    /// A JSON-RPC message, or a body of HTTP+JSON.
    Envelope,
    Params,
    Meta,
    ClientInfo,
    /// A result, a task or an update.
    Outcome,
    Error,
    Detail,
    /// A state as MCP spells it, or as A2A does.
    Status,
    /// A message to or from an A2A peer.
    Message,
    Artifact,
    /// A server's questions by their keys.
    Questions,
    Question,
    /// The answers to a server's questions by their keys.
    Answers,
    Answer,
    Subscriptions,
}

/// The words by which an error shows that it was a refusal before dispatch.
pub const REFUSAL_KEYWORDS: [&str; 2] = ["session", "insufficient_scope"];

#[rustfmt::skip]
const KEYWORDS: [&str; 46] = [
    "2.0", "complete", "task", "form", "url", "accept", "decline", "cancel",
    "submitted", "working", "input_required", "auth_required", "completed", "failed", "rejected", "canceled",
    "cancelled", "unspecified", "user", "agent", "message", "status_update", "artifact_update",
    "created", "in_progress", "awaiting", "cancelling", "message.created", "message.part", "message.completed",
    "idempotency_key_in_progress", "idempotency_key_conflict",
    "task_not_found", "task_not_cancelable", "push_notification_not_supported", "unsupported_operation",
    "content_type_not_supported", "invalid_agent_response", "extended_agent_card_not_configured",
    "extension_support_required", "version_not_supported",
    "elicitation/create", "sampling/createmessage", "roots/list", "ping", "",
];

pub fn is_keyword(text: &str) -> bool {
    let word = text.get(..text.len().min(64)).unwrap_or("?").to_ascii_lowercase().replace('-', "_");
    let word =
        ["task_state_", "role_", "run."].into_iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(&word);
    KEYWORDS.contains(&word) || matches!(word.as_bytes(), [b'0'..=b'9'])
}

impl FieldKind {
    /// The kind of a field of this value, and whether the field may hold a list of that kind.
    pub fn field(self, name: &str, is_a2a: bool) -> Option<(FieldKind, bool)> {
        let a2a_kind = is_a2a.then(|| self.a2a_field(name)).flatten();
        a2a_kind.or_else(|| self.mcp_field(name))
    }

    fn mcp_field(self, name: &str) -> Option<(FieldKind, bool)> {
        let kind = match (self, name) {
            (Envelope, "id" | "method") => Id,
            (Envelope, "jsonrpc") => Keyword,
            (Envelope | Question, "params") => Params,
            (Envelope | Params | Outcome, "result") => Outcome,
            (Envelope | Params | Outcome, "error") => Error,
            (Params, "idempotencyKey" | "requestId" | "progressToken") => Id,
            (Params, "progress" | "total" | "mode") => Keyword,
            (Params, "uri" | "message") => Text,
            (Params, "reason") => CancelReason,
            (Params, "inputResponses") => Answers,
            (Params, "notifications") => Subscriptions,
            (Params | Outcome, "_meta") => Meta,
            (Params | Outcome, "taskId" | "createdAt") => Id,
            (Params | Outcome, "isError" | "resultType" | "pollInterval" | "pollIntervalMs") => Keyword,
            (Params | Outcome, "requestState") => Text,
            (Params | Outcome, "status") => Status,
            (Params | Outcome, "statusMessage") => ErrorMessage,
            (Params | Outcome, "task") => Outcome,
            (Params | Outcome, "inputRequests") => Questions,
            (Meta, "progressToken" | "traceparent" | "dev.indoubt/key" | "taskId") => Id,
            (Meta, "io.modelcontextprotocol/protocolVersion") => Id,
            (Meta, "io.modelcontextprotocol/related-task") => Meta,
            (Meta, "io.modelcontextprotocol/clientInfo") => ClientInfo,
            (ClientInfo, "name") => Id,
            (Meta, "budgetMs") => Keyword,
            (Error, "code") => Keyword,
            (Error, "message") => ErrorMessage,
            (Error, "data" | "details") => return Some((Detail, true)),
            (Detail, "type" | "reason") => Keyword,
            (Questions, _) => Question,
            (Question, "method") => Keyword,
            (Answers, _) => Answer,
            (Answer, "action") => Keyword,
            (Subscriptions, "resourceSubscriptions") => return Some((Text, true)),
            _ => return None,
        };
        Some((kind, false))
    }

    fn a2a_field(self, name: &str) -> Option<(FieldKind, bool)> {
        let is_body = matches!(self, Envelope | Params | Outcome);
        let kind = match name {
            "id" | "run_id" | "session_id" | "agent_name" if is_body => Id,
            "taskId" | "task_id" | "contextId" | "context_id" | "messageId" | "message_id"
                if is_body || self == Message =>
            {
                Id
            }
            "kind" | "role" if is_body || self == Message => Keyword,
            "referenceTaskIds" if is_body || self == Message => return Some((Id, true)),
            "final" | "append" | "lastChunk" | "last_chunk" | "code" if is_body => Keyword,
            "task" | "statusUpdate" | "status_update" | "artifactUpdate" | "artifact_update" if is_body => Outcome,
            "message" | "msg" | "request" if is_body => Message,
            "status" if is_body => Status,
            "artifact" if is_body => Artifact,
            "type" if self == Envelope => Keyword,
            "run" if self == Envelope => Outcome,
            "part" if self == Envelope => Text,
            "metadata" if is_body => Meta,
            "history" if is_body => return Some((Message, true)),
            "tasks" if is_body => return Some((Outcome, true)),
            "details" | "data" if self == Envelope => return Some((Detail, true)),
            "state" if self == Status => Keyword,
            "artifactId" | "artifact_id" if self == Artifact => Id,
            _ => return None,
        };
        Some((kind, false))
    }
}

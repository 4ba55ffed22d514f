"""Loopback stand-ins for the APIs behind real MCP servers. Each can commit a write and then lose its reply."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

Json = dict[str, Any]

NOW = "2027-01-04T10:00:00.000Z"
# The ways in which a reply is lost, each with the content type and the body of its 504.
LOSSES = {
    "dropped": None,
    "html": ("text/html", "<html><body><h1>504 Gateway Time-out</h1></body></html>"),
    "json": ("application/json", '{"message": "upstream unavailable"}'),
    "empty": ("text/plain", ""),
}


class Api:
    """Stores each write under its path. `loss` names how the next write's reply is lost."""

    def __init__(self) -> None:
        self.stored: dict[str, list[Json]] = {}
        self.loss: str | None = None
        self.commits = True
        self.rejection: Json | None = None
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.api = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def effects(self) -> int:
        return sum(map(len, self.stored.values()))

    def add(self, kind: str, item: Json) -> Json:
        item = {"id": self.effects() + 1} | item
        if self.commits:
            self.stored.setdefault(kind, []).append(item)
        return item

    def read(self, path: str, query: dict[str, str]) -> object:
        raise NotImplementedError

    def write(self, path: str, body: Json) -> object:
        raise NotImplementedError


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        found = self.server.api.read(url.path, dict(parse_qsl(url.query)))
        self.reply(404 if found is None else 200, "application/json", json.dumps({} if found is None else found))

    def do_POST(self) -> None:
        api = self.server.api
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if api.rejection:
            return self.reply(400, "application/json", json.dumps(api.rejection))
        created = api.write(urlsplit(self.path).path, body)
        loss, api.loss = api.loss, None
        if loss is None:
            self.reply(200, "application/json", json.dumps(created))
        elif LOSSES[loss]:
            self.reply(504, *LOSSES[loss])

    def do_PATCH(self) -> None:
        self.do_POST()


class Notion(Api):
    def read(self, path: str, query: dict[str, str]) -> object:
        items = self.stored.get("comments" if path == "/v1/comments" else "blocks", [])
        start = int(query.get("start_cursor", 0))
        end = start + int(query.get("page_size", 100))
        has_more = end < len(items)
        cursor = str(end) if has_more else None
        return {"object": "list", "results": items[start:end], "has_more": has_more, "next_cursor": cursor}

    def write(self, path: str, body: Json) -> object:
        if path == "/v1/comments":
            return self.add("comments", {"object": "comment"} | body)
        if path == "/v1/pages":
            title = body["properties"]["title"]
            parts = title["title"] if isinstance(title, dict) else title
            page = {"title": "".join(part["text"]["content"] for part in parts)}
            return self.add("blocks", {"object": "block", "type": "child_page", "child_page": page})
        return {"object": "list", "results": [self.add("blocks", child) for child in body["children"]]}


class Atlassian(Api):
    """Jira and Confluence, as Server or Data Center."""

    def read(self, path: str, query: dict[str, str]) -> object:
        kind = path.removeprefix("/rest/api/2/")
        comments = self.stored.get("comment", [])
        if kind == "search":
            issues = self.stored.get("issue", [])[::-1]
            limit = int(query["maxResults"])
            return {"startAt": 0, "maxResults": limit, "total": len(issues), "issues": issues[:limit]}
        if kind.endswith("/worklog"):
            worklogs = self.stored.get("worklog", [])
            return {"worklogs": worklogs, "total": len(worklogs)}
        if kind.endswith("/comment") and kind.startswith("issue"):
            return {"comments": comments, "total": len(comments)}
        if re.fullmatch(r"issue/[A-Z]+-\d+", kind):
            return {"id": "1", "key": "OPS-1", "fields": {"summary": "Old", "comment": {"comments": comments}}}
        if kind == "field":
            return []
        if path.rstrip("/") == "/rest/api/content":
            return {"results": [page for page in self.stored.get("page", []) if page["title"] == query["title"]]}
        if path.endswith("/child/comment"):
            return {"results": self.stored.get("note", [])}
        if path.startswith("/rest/api/content/"):
            return {"id": "7", "title": "Old", "space": {"key": "OPS"}, "body": {"storage": {"value": ""}}}
        return None

    def write(self, path: str, body: Json) -> object:
        if path.startswith("/rest/api/content"):
            if body["type"] == "comment":
                return self.add("note", {"type": "comment", "body": {"view": body["body"]["storage"]}})
            return self.add("page", body)
        kind = path.rsplit("/", 1)[1]
        if kind == "issue":
            return self.add(kind, {"key": f"OPS-{self.effects() + 2}"} | body)
        return self.add(kind, {"created": NOW, "updated": NOW, "started": NOW, "timeSpent": "2h"} | body)


class GitLab(Api):
    def read(self, path: str, query: dict[str, str]) -> object:
        size = int(query.get("per_page", 20))
        start = (int(query.get("page", 1)) - 1) * size
        return self.stored.get(path.rsplit("/", 1)[1], [])[start : start + size]

    def write(self, path: str, body: Json) -> object:
        user = {"id": 1, "username": "bot", "name": "Bot", "avatar_url": None, "web_url": self.url}
        common = {"author": user, "created_at": NOW, "updated_at": NOW, "project_id": 1, "web_url": self.url}
        kind = path.rsplit("/", 1)[1]
        if kind in ("notes", "discussions"):
            note = common | {"id": self.effects() + 1, "type": None, "system": False, "body": body["body"]}
            return self.add("discussions", {"individual_note": True, "notes": [note]})
        empty = dict.fromkeys(["description", "milestone", "closed_at", "merged_at", "merge_commit_sha"])
        state = {"iid": self.effects() + 1, "state": "opened", "assignees": [], "labels": []}
        return self.add(kind, common | empty | body | state)


class Supabase(Api):
    def read(self, path: str, query: dict[str, str]) -> object:
        return [{"version": str(item["id"]), "name": item["name"]} for item in self.stored.get("migrations", [])]

    def write(self, path: str, body: Json) -> object:
        self.add("migrations", body)
        return []


class Sentry(Api):
    def read(self, path: str, query: dict[str, str]) -> object:
        return self.stored.get(path.split("/")[-2], [])

    def write(self, path: str, body: Json) -> object:
        kind = path.split("/")[-2]
        key = {"dsn": {"public": "http://1@127.0.0.1/1"}, "isActive": True, "dateCreated": NOW}
        return self.add(kind, {"slug": body["name"].lower().replace(" ", "-"), "platform": None} | key | body)

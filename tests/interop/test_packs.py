"""The rule packs against the real servers, with no rule in the config."""

import json
import subprocess
import sys
from pathlib import Path

import vendor_apis
from rig import SERVERS, Json, Rig, binary, ends, installed, npm_server
from sandbox import UNSHARE, skip_without_namespaces


def rich_text(content: str) -> list[Json]:
    return [{"text": {"content": content}}]


class Local(Rig):
    """Servers whose effects are files. The server's own reply is dropped."""

    def lose(self, server: list[str], tool: str, arguments: Json, pack: str) -> None:
        self.use_stdio([sys.executable, str(SERVERS / "drop_reply.py"), tool, *server])
        call = self.expect("done", (1, 1), "call", "peer", tool, json.dumps(arguments))
        self.assertEqual((ends(call), call["pack"]), (["lost"], pack))

    def git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(command, cwd=self.data, check=True, capture_output=True, text=True).stdout

    def test_filesystem(self) -> None:
        server = [*npm_server("server-filesystem"), str(self.data)]
        file = self.data / "list.txt"
        self.lose(server, "write_file", {"path": str(file), "content": "total: 40\n- milk\n- tea\n"}, "filesystem")
        for old, new in [("- milk", "- milk\n- eggs"), ("- tea\n", ""), ("- eggs", "- egg")]:
            edit = {"path": str(file), "edits": [{"oldText": old, "newText": new}]}
            self.lose(server, "edit_file", edit, "filesystem")
        self.assertEqual(file.read_text(), "total: 40\n- milk\n- egg\n")
        moved = self.data / "old" / "list.txt"
        self.lose(server, "create_directory", {"path": str(moved.parent)}, "filesystem")
        self.lose(server, "move_file", {"source": str(file), "destination": str(moved)}, "filesystem")
        self.assertEqual((file.exists(), moved.exists()), (False, True))

    def test_another_writes_effect_is_not_taken_for_that_of_a_move(self) -> None:
        server = [*npm_server("server-filesystem"), str(self.data)]
        self.use_stdio(
            [binary(), "--home", str(self.home / "tap"), "tap", "--fault", "move_file:drop-request", "--", *server]
        )
        target = self.data / "new.txt"
        move = ["call", "peer", "move_file", f"source={self.data / 'old.txt'}", f"destination={target}"]
        lost = self.expect("in_doubt", (0, 1), *move, "--timeout", "1s")
        self.call("write_file", f"path={target}", "content=other")
        self.assertIn("changes the same lookup", self.expect("in_doubt", (0, 1), "verify", lost["id"])["why"])

    def test_a_failed_move_is_not_looked_up(self) -> None:
        self.use_stdio([*npm_server("server-filesystem"), str(self.data)])
        target = self.data / "new.txt"
        move = ["call", "peer", "move_file", f"source={self.data / 'old.txt'}", f"destination={target}"]
        failed = self.expect("failed", (0, 1), *move)
        target.write_text("other")
        self.expect("failed", (0, 1), "verify", failed["id"])

    def test_git(self) -> None:
        server = [installed("git/bin/mcp-server-git")]
        self.git("init")
        for count in (1, 2):
            Path(self.data, f"file{count}").write_text("text")
            self.git("add", ".")
            self.lose(server, "git_commit", {"repo_path": str(self.data), "message": "Add a file\n\n3 of 5"}, "git")
            self.assertEqual(int(self.git("rev-list", "--count", "HEAD")), count)
        self.lose(server, "git_create_branch", {"repo_path": str(self.data), "branch_name": "topic"}, "git")

    def test_memory_skips_what_it_has(self) -> None:
        graph = self.data / "graph.jsonl"
        self.use_stdio(["env", f"MEMORY_FILE_PATH={graph}", *npm_server("server-memory")])
        self.assertEqual(self.tools()["create_entities"]["contract"], "idempotent")
        entities = {"entities": [{"name": "shop", "entityType": "service", "observations": ["slow"]}]}
        for _ in range(2):
            self.call("create_entities", json.dumps(entities))
        self.assertEqual(graph.read_text().count('"shop"'), 1)


class Remote(Rig):
    """Servers in front of an API, which commits a write and then loses its reply."""

    def connect(self, api: vendor_apis.Api, *command: str) -> None:
        self.addCleanup(api.close)
        self.api = api
        self.command = ["env", f"HOME={self.home}", *command]
        self.use_stdio(self.command)

    def lose(self, tool: str, arguments: Json, losses: tuple[str, ...] = ("dropped",), items: int = 1) -> None:
        for loss in losses:
            with self.subTest(tool=tool, loss=loss):
                before = self.api.effects()
                self.api.loss = loss
                # Each write has a text of its own.
                given = json.dumps(arguments).replace("LOSS", loss)
                call = self.expect("done", (1, 1), "call", "peer", tool, given)
                self.assertEqual((self.api.effects(), call["rests_on"]), (before + items, ["wire", "rule"]))

    def connect_notion(self) -> None:
        api = vendor_apis.Notion()
        server = installed("node/node_modules/.bin/notion-mcp-server")
        self.connect(api, f"BASE_URL={api.url}", "NOTION_TOKEN=made-up", server)

    def test_notion(self) -> None:
        self.connect_notion()
        parent = {"page_id": "59833787-2cf9-4fdf-8782-e53db20768a5"}
        for number in range(130):
            self.api.add("comments", {"rich_text": rich_text(f"old {number}")})
        comment = {"parent": parent, "rich_text": rich_text("Shipped ") + rich_text("LOSS")}
        self.lose("API-create-a-comment", comment, tuple(vendor_apis.LOSSES))
        self.lose("API-post-page", {"parent": parent, "properties": {"title": rich_text("Plan")}})
        self.lose("API-post-page", {"parent": parent, "properties": {"title": {"title": rich_text("Notes")}}})
        paragraph = {"type": "paragraph", "paragraph": {"rich_text": rich_text("Done")}}
        self.lose(
            "API-patch-block-children",
            {"block_id": parent["page_id"], "children": [{"divider": {}}, paragraph]},
            items=2,
        )

    def test_notions_errors_are_no_successes(self) -> None:
        self.connect_notion()
        comment = json.dumps({"parent": {"page_id": "1"}, "rich_text": rich_text("Shipped")})
        self.api.commits, self.api.loss = False, "empty"
        self.expect("in_doubt", (0, 1), "call", "peer", "API-create-a-comment", comment)
        self.api.rejection = {"object": "error", "status": 400, "code": "validation_error", "message": "Bad parent"}
        self.expect("failed", (0, 1), "call", "peer", "API-create-a-comment", comment)
        self.declare("API-create-a-comment", 'record = "hash"')
        self.expect("failed", (0, 1), "call", "peer", "API-create-a-comment", comment)

    def test_a_guard_answers_for_the_lost_reply_and_asks_about_a_repeat(self) -> None:
        self.connect_notion()
        (self.home / "config.toml").unlink()
        command = [binary(), "--home", str(self.home), "tap", "--guard", "--", *self.command]
        guard = self.enterContext(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

        def ask(number: int, method: str, params: Json) -> Json:
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=guard.stdin, flush=True)
            return json.loads(guard.stdout.readline())["result"]

        client = {"name": "claude-code", "version": "1"}
        ask(1, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        arguments = {"parent": {"page_id": "1"}, "rich_text": rich_text("Shipped")}
        comment = {"name": "API-create-a-comment", "arguments": arguments}
        self.api.loss = "html"
        self.assertFalse(ask(2, "tools/call", comment).get("isError"))
        self.assertTrue(ask(3, "tools/call", comment)["isError"])
        self.assertEqual(self.api.effects(), 1)
        [call] = [call for call in self.indoubt("calls") if call["name"] == comment["name"]]
        self.assertEqual((call["runs"], call["pack"]), ({"min": 1, "max": 1}, "notion"))

    def test_jira_and_confluence(self) -> None:
        api = vendor_apis.Atlassian()
        variables = ["TOOLSETS=all", "FASTMCP_CHECK_FOR_UPDATES=off"]
        for product in ("JIRA", "CONFLUENCE"):
            variables += [f"{product}_URL={api.url}", f"{product}_PERSONAL_TOKEN=made-up"]
        self.connect(api, *variables, installed("atlassian/bin/mcp-atlassian"))
        self.lose("jira_add_comment", {"issue_key": "OPS-1", "body": "**It's** LOSS"}, tuple(vendor_apis.LOSSES))
        for number in range(60):
            api.add("issue", {"key": f"OPS-{number + 100}", "fields": {"summary": f"old {number}"}})
        issue = {"project_key": "OPS", "issue_type": "Task", "summary": 'Fix "LOSS"'}
        self.lose("jira_create_issue", issue, ("dropped", "json"))
        self.lose("jira_add_worklog", {"issue_key": "OPS-1", "time_spent": "2h"})
        self.lose("confluence_create_page", {"space_key": "OPS", "title": "Plan", "content": "Text"})
        self.lose("confluence_add_comment", {"page_id": "7", "body": "Looks *good* LOSS"}, ("dropped", "json"))

    def test_gitlab(self) -> None:
        api = vendor_apis.GitLab()
        variables = [f"GITLAB_API_URL={api.url}/api/v4", "GITLAB_PERSONAL_ACCESS_TOKEN=made-up"]
        variables.append("GITLAB_DISABLE_VERSION_CHECK=true")
        self.connect(api, *variables, installed("node/node_modules/.bin/mcp-gitlab"))
        for number in range(120):
            api.write("/issues", {"title": f"old {number}"})
        self.lose("create_issue", {"project_id": "1", "title": "Fix LOSS"}, tuple(vendor_apis.LOSSES))
        self.lose("create_issue_note", {"project_id": "1", "issue_iid": "1", "body": "Seen"})
        branches = {"source_branch": "topic", "target_branch": "main"}
        self.lose("create_merge_request", {"project_id": "1", "title": "Fix"} | branches)
        self.lose("create_merge_request_thread", {"project_id": "1", "merge_request_iid": "1", "body": "Why?"})

    def test_supabase(self) -> None:
        api = vendor_apis.Supabase()
        server = [installed("node/node_modules/.bin/mcp-server-supabase"), "--api-url", api.url]
        server = ["SUPABASE_ACCESS_TOKEN=made-up", *server, "--features", "database"]
        self.connect(api, *server)
        migration = {"name": "add_LOSS", "query": "create table orders ()"}
        self.lose("apply_migration", migration | {"project_id": "abcdefghijklmnopqrst"}, tuple(vendor_apis.LOSSES))
        self.use_stdio(["env", *server, "--project-ref", "abcdefghijklmnopqrst"])
        self.lose("apply_migration", migration | {"name": "scoped"})

    def test_sentry(self) -> None:
        api = vendor_apis.Sentry()
        server = [installed("node/node_modules/.bin/sentry-mcp"), f"--host={api.url.removeprefix('http://')}"]
        self.connect(api, "SENTRY_ACCESS_TOKEN=made-up", *server, "--insecure-http")
        organization = {"organizationSlug": "acme"}
        self.lose("create_team", organization | {"name": "Team LOSS"}, ("dropped", "json"))
        self.lose("create_project", organization | {"teamSlug": "ops", "name": "Shop"})
        self.lose("create_dsn", organization | {"projectSlug": "shop", "name": "Staging"})


class Listed(Rig):
    """Servers whose APIs have fixed addresses. They only list their tools, with no network."""

    def packed(self, *command: str) -> dict[str, Json]:
        skip_without_namespaces()
        self.use_stdio([*UNSHARE, "env", f"HOME={self.home}", *command])
        return {name: tool for name, tool in self.tools().items() if tool["pack"]}

    def test_playwright(self) -> None:
        tools = self.packed(installed("node/node_modules/.bin/playwright-mcp"))
        self.assertEqual(tools["browser_click"]["pack"], "playwright")

    def test_slacks_reference_server_has_no_lookup(self) -> None:
        tools = self.packed("SLACK_BOT_TOKEN=made-up", "SLACK_TEAM_ID=T1", *npm_server("server-slack"))
        self.assertEqual([tools["slack_post_message"][rule] for rule in ("repeats", "verify")], ["confirm", None])

    def test_google_workspace(self) -> None:
        tools = self.packed("FASTMCP_CHECK_FOR_UPDATES=off", installed("workspace/bin/workspace-mcp"))
        self.assertEqual(
            {name: tool["verify"] for name, tool in tools.items() if tool["verify"]},
            {
                "send_gmail_message": "search_gmail_messages",
                "draft_gmail_message": "search_gmail_messages",
                "manage_event": "get_events",
                "create_drive_file": "list_drive_items",
                "send_message": "get_messages",
            },
        )

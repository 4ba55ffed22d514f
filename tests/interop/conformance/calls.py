"""The scenarios that need no login. Each one only chooses which commands to run."""

import json
import os
import subprocess
import tempfile
from typing import Any

Json = dict[str, Any]


def run(indoubt: str, url: str, scenario: str, context: Json) -> int:
    with tempfile.TemporaryDirectory() as home:

        def ask(command: str, *arguments: str) -> list[Json]:
            line = [indoubt, "--json", command, url, *arguments]
            environment = os.environ | {"INDOUBT_HOME": home}
            done = subprocess.run(line, cwd=home, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
            print(done.stdout.decode(), end="")
            done.check_returncode()
            return [json.loads(row) for row in done.stdout.splitlines()]

        match scenario:
            case "initialize" | "request-metadata" | "json-schema-ref-no-deref":
                ask("tools")
            case "tools_call":
                ask("call", "add_numbers", "a=2", "b=3")
            case "elicitation-sep1034-client-defaults":
                ask("call", "test_client_elicitation_defaults", "--accept")
            case "sse-retry":
                ask("call", "test_reconnection")
            case "sep-2322-client-request-state":
                for tool in ask("tools"):
                    ask("call", tool["name"], "--answer", "confirmed=true", "--accept")
            case "http-standard-headers" | "http-invalid-tool-headers":
                for tool in ask("tools"):
                    ask("call", tool["name"])
                for resource in ask("resources"):
                    ask("read", resource["uri"])
                for prompt in ask("prompts"):
                    ask("prompt", prompt["name"])
            case "http-custom-headers":
                for call in context["toolCalls"]:
                    ask("call", call["name"], json.dumps(call["arguments"]))
            case "json-schema-2020-12-preservation":
                tools = {tool["name"]: tool for tool in ask("tools")}
                ask(
                    "call", "json_schema_echo", json.dumps({"schema": tools["json_schema_2020_12_tool"]["inputSchema"]})
                )
            case _:
                raise LookupError(f"no commands are chosen for the scenario {scenario}")
    return 0

"""The `auth/*` scenarios: write a config, log in, list the tools and call one.

Run as a program, this is the browser of a user who agrees to everything.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json"
COMMANDS = [["login", "peer"], ["tools", "peer"], ["call", "peer", "test-tool"]]


def run(indoubt: str, url: str, scenario: str, context: dict[str, Any]) -> int:
    with tempfile.TemporaryDirectory() as home:
        oauth = settings(scenario, context, Path(home))
        lines = ["[peers.peer]", f"url = {json.dumps(url)}", "[peers.peer.oauth]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in oauth.items()]
        Path(home, "config.toml").write_text("\n".join(lines))
        env = {**os.environ, "INDOUBT_HOME": home, "BROWSER": shlex.join([sys.executable, os.path.abspath(__file__)])}
        for command in COMMANDS:
            if code := subprocess.run([indoubt, *command], env=env, cwd=home, stdin=subprocess.DEVNULL).returncode:
                return code
    return 0


def settings(scenario: str, context: dict[str, Any], home: Path) -> dict[str, str]:
    """The `oauth` table that a user with these credentials would write."""
    oauth = {"prompt": "always"}
    oauth |= {key: context[key] for key in ("client_id", "client_secret", "issuer") if key in context}
    if scenario == "auth/basic-cimd":
        oauth["client_metadata_url"] = CLIENT_METADATA_URL
    if scenario.startswith("auth/client-credentials"):
        oauth["grant"] = "client_credentials"
    if "private_key_pem" in context:
        (home / "key.pem").write_text(context["private_key_pem"])
        oauth |= {"private_key": "key.pem", "signing_algorithm": context["signing_algorithm"]}
    return oauth


class LoopbackOnly(urllib.request.BaseHandler):
    def default_open(self, request: urllib.request.Request) -> None:
        if urlsplit(request.full_url).hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError(f"{request.full_url} is not on loopback")


if __name__ == "__main__":
    urllib.request.build_opener(urllib.request.ProxyHandler({}), LoopbackOnly()).open(sys.argv[1], timeout=20).read()

"""Runs a stdio server and loses one tool's reply: `drop_reply.py TOOL COMMAND...`.

Once the server has answered a call of TOOL, this exits without passing the answer on.
"""

import json
import os
import subprocess
import sys
import threading

TOOL = sys.argv[1]
server = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
doomed: set[int | str] = set()


def forward_requests() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if request.get("method") == "tools/call" and request["params"]["name"] == TOOL:
            doomed.add(request["id"])
        server.stdin.write(line)
    server.stdin.close()


threading.Thread(target=forward_requests, daemon=True).start()
for line in server.stdout:
    message = json.loads(line)
    if "method" not in message and message["id"] in doomed:
        break
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
# An orderly exit would wait for the thread that is reading stdin.
os._exit(0)

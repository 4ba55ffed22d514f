"""An OTLP/HTTP receiver on OpenTelemetry's own protobuf types. An unknown or ill-typed field gets a 400.

It prints its port, and writes each span that it accepts as a line of JSON to the file that it is given.
"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}


def respell_ids(members: dict[str, Any]) -> dict[str, Any]:
    """OTLP JSON has its ids in hex, where protobuf's own JSON has base64."""
    for name in ID_BYTES.keys() & members.keys():
        raw = bytes.fromhex(members[name])
        if len(raw) != ID_BYTES[name] or not any(raw):
            raise ValueError(f"{name} is not valid")
        members[name] = base64.b64encode(raw).decode()
    return members


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            if (self.path, self.headers["content-type"]) != ("/v1/traces", "application/json"):
                raise ValueError("this is not OTLP/HTTP with JSON")
            request = json_format.ParseDict(json.loads(body, object_hook=respell_ids), ExportTraceServiceRequest())
        except (ValueError, json_format.ParseError) as error:
            self.send_error(400, explain=str(error))
            return
        spans = [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]
        with open(sys.argv[1], "a") as accepted:
            accepted.writelines(json.dumps(json_format.MessageToDict(span)) + "\n" for span in spans)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_request(self, *_: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Receiver)
print(server.server_port, flush=True)
server.serve_forever()

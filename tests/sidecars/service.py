"""A sidecar that answers with its process id and its daemon's. Variables choose how it misbehaves."""

import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

if os.path.exists(os.environ.get("FAIL_IF", "")):
    sys.exit("the weights are missing")
if os.environ.get("STUBBORN"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
# An orphan in a session of its own, which no signal to the sidecar's group reaches.
launcher = ["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]
daemon = int(subprocess.run(launcher, stdout=subprocess.PIPE, start_new_session=True).stdout)
print("loading")
while os.environ.get("NEVER_LISTEN"):
    time.sleep(1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/close":
            self.server.socket.close()
        while self.path in ("/hang", "/close"):
            time.sleep(1)
        self.send_response(404 if self.path == "/missing" else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"pids": [os.getpid(), daemon], "note": os.environ.get("NOTE")}).encode())


HTTPServer((os.environ["SIDECAR_HOST"], int(os.environ["SIDECAR_PORT"])), Handler).serve_forever()

"""Runs in the guest, as root. Each line on the port is a shell script, and is answered with its outcome."""

import json
import subprocess
import tempfile
from pathlib import Path

[device] = Path("/dev").glob("vport*")
with device.open("r+b", buffering=0) as port, open(port.fileno(), "wb", closefd=False) as answers:
    outcome = [0, "booted"]
    while True:
        answers.write(json.dumps(outcome).encode() + b"\n")
        answers.flush()
        script = json.loads(port.readline())
        # A pipe would be held open by whatever the script leaves running.
        with tempfile.TemporaryFile("a+", errors="replace") as output:
            status = subprocess.call(["bash", "-ec", script], stdout=output, stderr=output)
            output.seek(0)
            outcome = [status, output.read()]

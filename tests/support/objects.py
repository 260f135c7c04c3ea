"""An S3-compatible server of the tests' own, on loopback: SeaweedFS."""

import atexit
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from functools import cache
from itertools import count
from pathlib import Path

import httpx
import pytest

from tests.support.ports import reserve_port

KEY, SECRET = "test-key", "test-secret"
PARTS = "master", "volume", "filer", "s3"
PORTS = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
IDENTITIES = [
    {"name": "service", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Read", "Write", "List"]},
    {"name": "anonymous", "actions": ["Admin"]},
]


class ObjectServer:
    def __init__(self):
        if not shutil.which("weed"):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("SeaweedFS (`weed`) is not on PATH")
        self.folder = Path(tempfile.mkdtemp(prefix="skillyard-s3-"))
        (self.folder / "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
        ports = {name: reserve_port() for name in PORTS}
        options = ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.minFreeSpace": "0",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        self.ports = ports
        atexit.register(self.stop)
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        self.numbers = count()
        self._await_bucket()

    def _await_bucket(self):
        deadline = time.monotonic() + 90
        while True:
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            try:
                self.client.put("/files")
                # The write that follows its first waits about 20 s, while the server warms up.
                if all(self.client.put("/files/ready", content=b"ready").is_success for _ in range(2)):
                    return
            except httpx.TransportError:
                pass
            time.sleep(0.05)

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)
        for part in PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{self.ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def new_prefix(self):
        return f"yard/{next(self.numbers)}"

    def objects(self, prefix):
        return self._keys({"list-type": 2}, prefix)

    def unfinished_uploads(self, prefix):
        return self._keys({"uploads": ""}, prefix)

    def _keys(self, query, prefix):
        listing = self.client.get("/files", params=query).raise_for_status().text
        return re.findall(rf"<Key>/?{prefix}/([^<]*)</Key>", listing)


@cache
def shared_object_server():
    return ObjectServer()


def point_at(monkeypatch, endpoint, secret=SECRET):
    """Explicit keys and a loopback endpoint, so that the client looks nowhere else."""
    for name in list(os.environ):
        if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    given = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": secret, "REGION": "us-east-1"}
    for name, value in given.items():
        monkeypatch.setenv(f"AWS_{name}", value)

"""Real bucket servers on loopback, with dummy keys. `.ci/install-servers` installs them.

with seaweedfs(folder) as store:                  # or azurite, gcs_emulator
    store.put({"photos/a.jpg": data})
    await read_bytes(f"{store.uri}/photos/a.jpg", storage_options=store.options)
"""

import atexit
import base64
import contextlib
import functools
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

BUCKET = "data"
ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"
ACCOUNT, ACCOUNT_KEY = "dummyaccount", base64.b64encode(b"dummy-account-key").decode()

_TOOLS = Path(__file__).parents[2] / ".tools/bin"


@dataclass
class Store:
    uri: str
    options: dict
    put_one: Callable

    def put(self, files, bucket=BUCKET):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.put_one(bucket, key, files[key]), files))


@contextlib.contextmanager
def seaweedfs(folder):
    """S3 that checks signatures. Anyone may read its second bucket, "public".

    It is slow to start, so one server lasts for the process, and is emptied after each use.
    `folder` gets a link to its log.
    """
    store, client, log = _shared_seaweedfs()
    (folder / log.name).symlink_to(log)
    try:
        yield store
    finally:
        for bucket in (BUCKET, "public"):
            while found := client.list_objects_v2(Bucket=bucket).get("Contents"):
                keys = [{"Key": entry["Key"]} for entry in found]
                assert "Errors" not in client.delete_objects(
                    Bucket=bucket, Delete={"Objects": keys}
                )


@functools.cache
def _shared_seaweedfs():
    atexit.register((stack := contextlib.ExitStack()).close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seaweedfs-")))
    return *stack.enter_context(_new_seaweedfs(folder)), folder / "weed.log"


@contextlib.contextmanager
def _new_seaweedfs(folder):
    import botocore.config
    import botocore.exceptions
    import botocore.session

    keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identities = [
        {"name": "owner", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = [f"{p}.port{g}" for p in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
    ports = _free_ports(len(parts))
    arguments = [
        *("server", "-s3", "-s3.config=s3.json", f"-dir={folder}", "-master.telemetry=false"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *(
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=100MiB",
            "-master.peers=none",
        ),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{part}={port}" for part, port in zip(parts, ports, strict=True)),
    ]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    client = botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=botocore.config.Config(retries={"max_attempts": 8}, defaults_mode="legacy"),
    )

    def put_one(bucket, key, data):
        client.put_object(Bucket=bucket, Key=key, Body=data)

    def stores_objects():
        """The S3 port opens some 15 s before the second bucket can be given a volume."""
        with contextlib.suppress(botocore.exceptions.ClientError):
            for bucket in (BUCKET, "public"):
                with contextlib.suppress(botocore.exceptions.ClientError):  # made by an earlier try
                    client.create_bucket(Bucket=bucket)
                put_one(bucket, "ready", bytes(1 << 16))
                client.get_object(Bucket=bucket, Key="ready")["Body"].read()
                client.delete_object(Bucket=bucket, Key="ready")
            return True

    options = {"endpoint": endpoint, "access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    try:
        with (
            _running("weed", arguments, ports[0], folder, stores_objects),
            contextlib.closing(client),
        ):
            yield Store(f"s3://{BUCKET}", options, put_one), client
    finally:
        for part, port in zip(parts, ports, strict=True):  # no option moves these sockets
            Path(f"/tmp/seaweedfs-{part.partition('.')[0]}-grpc-{port}.sock").unlink(
                missing_ok=True
            )


@contextlib.contextmanager
def azurite(folder):
    from azure.storage.blob import BlobServiceClient

    (port,) = _free_ports(1)
    arguments = [
        *("--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"),
        *("--disableTelemetry", "--skipApiVersionCheck", "--silent"),
    ]
    endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
    keys = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
    with (
        _running("azurite-blob", arguments, port, folder, AZURITE_ACCOUNTS=":".join(keys.values())),
        BlobServiceClient(endpoint, keys) as client,
    ):
        client.create_container(BUCKET)
        client.create_container("public", public_access="container")
        yield Store(
            f"az://{BUCKET}",
            {"endpoint": endpoint, "account": ACCOUNT, "account_key": ACCOUNT_KEY},
            lambda bucket, key, data: client.get_blob_client(bucket, key).upload_blob(
                data, overwrite=True
            ),
        )


@contextlib.contextmanager
def gcs_emulator(folder):
    """It checks no credentials, and lists everything on one page."""
    (port,) = _free_ports(1)
    arguments = ["start", "-H", "127.0.0.1", "--port", str(port), "-M", "--default-bucket", BUCKET]
    endpoint = f"http://127.0.0.1:{port}"

    def put_one(bucket, key, data):
        url = f"{endpoint}/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(key)}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/octet-stream"})
        urllib.request.urlopen(request).close()

    with _running("gcp-storage-emulator", arguments, port, folder):
        yield Store(f"gs://{BUCKET}", {"endpoint": endpoint, "anonymous": True}, put_one)


def _free_ports(count):
    """Ports below the range that the system hands out, or any socket could take one meanwhile."""
    candidates = random.SystemRandom().sample(range(10_000, 32_000), 1000)
    return list(itertools.islice(filter(_is_free, candidates), count))


def _is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True


@contextlib.contextmanager
def _running(name, arguments, port, folder, ready=lambda: True, **variables):
    program = shutil.which(name) or shutil.which(name, path=_TOOLS)
    assert program, f"{name} is not on PATH: run .ci/install-servers"
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            [program, *arguments],
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 60
        while not (_listening(port) and ready()):
            assert server.poll() is None, log.read_text()[-2000:]
            assert time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.05)
        yield
    finally:
        server.kill()
        server.wait()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

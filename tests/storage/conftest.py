import os

import pytest

from asyncloader.storage import reader
from tests.support.loopback import only_loopback


@pytest.fixture(autouse=True)
def forget_servers():
    """`read_bytes` remembers each origin, and a test's server may get an earlier one's port."""
    reader._shared_reader.cache_clear()


@pytest.fixture(autouse=True)
def no_proxies_or_certificates(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR", "HF_", "HUGGING")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))


@pytest.fixture
def loopback(no_real_credentials, monkeypatch):
    with only_loopback(monkeypatch):
        yield

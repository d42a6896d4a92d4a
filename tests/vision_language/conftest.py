import threading

import pytest

from probe.observers.api import server as requests
from tests.vision_language import tiny_vlms
from tests.vision_language.mock_server import MockServer


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    return tiny_vlms.save(tiny_vlms.idefics, tmp_path_factory.mktemp("vlm") / "tiny")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(requests, "FIRST_WAIT", 0.001)
    with MockServer() as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()

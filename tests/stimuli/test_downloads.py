"""Downloads, against a local server that holds archives laid out as the real ones are."""

import functools
import hashlib
import http.server
import io
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from probe import ProbeError, stimuli
from probe.errors import Unavailable
from probe.stimuli.sources import boss, downloads
from probe.stimuli.sources.built_in import SOURCES


def picture(seed, kind):
    buffer, marks = io.BytesIO(), np.random.default_rng(seed).random((15, 15)) < 0.8
    Image.fromarray(marks).resize((105, 105)).convert("1" if kind == "PNG" else "RGB").save(buffer, kind)
    return buffer.getvalue()


def omniglot(name, offset):
    return {
        f"{name}/{name[-4:]}_{alphabet}/character{character:02d}/{character:04d}_{drawing:02d}.png": picture(
            [offset, alphabet, character, drawing], "PNG"
        )
        for alphabet in range(2)
        for character in range(3)
        for drawing in range(4)
    }


ARCHIVES = {
    "images_background.zip": omniglot("images_background", 0),
    "images_evaluation.zip": omniglot("images_evaluation", 1),
    "ObjectsAll.zip": {
        **{f"OBJECTSALL/thing{n}.{'JPG' if n % 2 else 'jpg'}": picture(n, "JPEG") for n in range(12)},
        "OBJECTSALL/Thumbs.db": b"junk",
        "__MACOSX/OBJECTSALL/._thing0.jpg": b"junk",
    },
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yields the served folder, and the list of the requests made."""
    served, requests = tmp_path / "served", []
    served.mkdir()
    for name, members in ARCHIVES.items():
        with zipfile.ZipFile(served / name, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.delenv("PROBE_DATA")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(boss, "ADDRESS", f"http://127.0.0.1:{httpd.server_port}/")
        for name, real in {"ALPH": downloads.OMNIGLOT, "NAT": downloads.BRADY}.items():
            sums = {file: "md5:" + hashlib.md5((served / file).read_bytes()).hexdigest() for file in real.checksums}
            local = replace(real, address=f"http://127.0.0.1:{httpd.server_port}/", checksums=sums)
            monkeypatch.setitem(SOURCES, name, replace(SOURCES[name], pool=local.objects, download=local.is_at_hand))
        yield served, requests
        httpd.shutdown()


@pytest.mark.parametrize(("name", "archives"), [("ALPH", 2), ("NAT", 1)])
def test_a_set_is_downloaded_once(server, name, archives):
    assert not SOURCES[name].download(None)
    assert len(stimuli.load(name, trials=4).objects) == 12
    assert len(stimuli.load(f"{name}-G", trials=4).objects) == 12
    assert len(server[1]) == archives
    assert SOURCES[name].download(None)


@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(file.read_bytes()[:-99]), lambda file: file.unlink()])
def test_a_bad_download_leaves_nothing_and_says_which_file_to_put_where(server, tmp_path, harm):
    harm(server[0] / "ObjectsAll.zip")
    with pytest.raises(Unavailable, match=r"Put http://\S+/ObjectsAll.zip in DIR/nat/"):
        stimuli.load("NAT")
    assert not [path for path in (tmp_path / ".cache").rglob("*") if path.is_file()]


def test_a_damaged_cached_archive_is_fetched_again(server, tmp_path):
    before = stimuli.load("NAT", trials=4).images()
    (tmp_path / ".cache/nat/ObjectsAll.zip").write_bytes(b"rot")
    assert np.array_equal(stimuli.load("NAT", trials=4).images(), before)


def test_a_data_folder_replaces_the_download(server, tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(Unavailable, match="in data/nat/"):
        stimuli.load("NAT", data="data")
    server[0].rename("data/nat")
    assert len(stimuli.load("NAT", data="data", trials=4).objects) == 12
    assert server[1] == []
    (tmp_path / "data/nat/ObjectsAll.zip").write_bytes(b"rot")
    with pytest.raises(ProbeError, match="is damaged"):
        stimuli.load("NAT", data="data")


@pytest.mark.data
def test_the_photographs_download_under_their_checksum_and_are_those_of_the_folder(server, data):
    for name in boss.FILES:
        (server[0] / name).write_bytes((data / "photos" / name).read_bytes())
    (server[0] / boss.FILES[0]).write_bytes(picture(0, "PNG"))
    with pytest.raises(Unavailable, match="did not match their checksum"):
        stimuli.load("BOSS-photos")
    assert not SOURCES["BOSS-photos"].download(None)
    (server[0] / boss.FILES[0]).write_bytes((data / "photos" / boss.FILES[0]).read_bytes())
    fetched, local = (stimuli.load(name, trials=8) for name in ("boss-photos", data / "photos"))
    assert np.array_equal(fetched.images(), local.images())
    assert (fetched.keys(), len(fetched.objects), len(server[1])) == (local.keys(), 36, 72)

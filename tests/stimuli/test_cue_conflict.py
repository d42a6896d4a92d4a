"""The cue-conflict downloads, against a local server."""

import functools
import hashlib
import http.server
import threading

import pandas as pd
import pytest

from probe.errors import Unavailable
from probe.stimuli.sources import cue_conflict
from probe.stimuli.sources.cue_conflict import IMAGE_FOLDER, PEOPLE_FOLDER
from tests.observers import painted_experiment


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yields the served images, their names, and the list of the requests made."""
    served, requests = painted_experiment(tmp_path / "served", textures=2), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    def checksums(folder):
        return [sha256(path.read_bytes()) for path in sorted(folder.iterdir())]

    by_shape = {shape.name: sha256("".join(checksums(shape)).encode()) for shape in (served / IMAGE_FOLDER).iterdir()}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.delenv("PROBE_DATA")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(cue_conflict, "IMAGE_ADDRESS", f"http://127.0.0.1:{httpd.server_port}/{IMAGE_FOLDER}/")
        monkeypatch.setattr(cue_conflict, "PEOPLE_ADDRESS", f"http://127.0.0.1:{httpd.server_port}/{PEOPLE_FOLDER}/")
        monkeypatch.setattr(cue_conflict, "PEOPLE_CHECKSUMS", checksums(served / PEOPLE_FOLDER))
        monkeypatch.setattr(cue_conflict, "IMAGE_CHECKSUMS", by_shape)
        yield served / IMAGE_FOLDER, sorted(path.name for path in served.rglob("*.png")), requests
        httpd.shutdown()


def test_images_and_trials_are_downloaded_once(server):
    _, names, requests = server
    for _ in range(2):
        assert len(cue_conflict.people_files(None)) == 3
        assert cue_conflict.load(names, None).images([names.index("bear1-bicycle1.png")])[0, 0, 0].tolist() == [
            16,
            32,
            0,
        ]
    assert len(requests) == 3 + 32


@pytest.mark.parametrize(
    ("harm", "cause"),
    [(lambda file: file.write_bytes(b"rot"), "checksum"), (lambda file: file.unlink(), "Put the files")],
)
def test_a_bad_image_is_never_used_and_the_next_try_mends_it(server, harm, cause):
    images, names, _ = server
    content = (file := images / "cat/cat1-cat1.png").read_bytes()
    harm(file)
    with pytest.raises(Unavailable, match=cause):
        cue_conflict.load(names, None)
    file.write_bytes(content)
    assert (cue_conflict.load(names, None).folder / "cat/cat1-cat1.png").read_bytes() == content


def test_altered_trials_are_refused(server, tmp_path):
    next((tmp_path / "served" / PEOPLE_FOLDER).iterdir()).write_text("subj")
    with pytest.raises(Unavailable, match="does not match its checksum"):
        cue_conflict.people_files(None)


def test_a_data_folder_replaces_the_download(server, tmp_path):
    images, names, requests = server
    (images / "cat/cat1-cat1.png").unlink()
    assert len(cue_conflict.load(names, tmp_path / "served")) == 31
    with pytest.raises(Unavailable, match="images are not in"):
        cue_conflict.load(names, images)
    assert requests == []


@pytest.mark.data
def test_the_addresses_and_checksums_are_the_published_ones(data):
    manifest = pd.read_csv(data / "MANIFEST.csv").set_index("path")
    people = manifest.filter(like="subject-", axis=0)
    assert tuple(people["sha256"]) == cue_conflict.PEOPLE_CHECKSUMS
    for folder, address in ((IMAGE_FOLDER, cue_conflict.IMAGE_ADDRESS), (PEOPLE_FOLDER, cue_conflict.PEOPLE_ADDRESS)):
        urls = (people if folder == PEOPLE_FOLDER else manifest.filter(like=folder, axis=0))["url"]
        assert urls.tolist() == [address + path.removeprefix(f"{folder}/") for path in urls.index]
    listed = pd.read_csv(data / "stimuli/cue-conflict-all-1280.csv").sort_values("path")
    assert (
        listed.groupby("shape")["sha256"].agg(lambda sums: sha256("".join(sums).encode())).to_dict()
        == cue_conflict.IMAGE_CHECKSUMS
    )
    seen = pd.read_csv(data / people.index[0])["imagename"].str.rpartition("_")[2]
    assert sorted(seen) == [path.rpartition("/")[2] for path in listed["path"]]

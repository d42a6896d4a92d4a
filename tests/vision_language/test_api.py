"""`api:`, against a mock on this machine, and against `transformers serve`."""

import math
import os
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probe
from probe.analyses.naming import told_apart
from probe.errors import ProbeError, Unavailable
from probe.studies.jobs import Job
from probe.studies.plan import Plan
from tests.support import draw_objects, small_set
from tests.vision_language.mock_server import completion, failure

ONCE = "Same or different?"
KEY = "sk-test-0123456789"


def load(server, **options):
    return probe.load("api:mock", **{"base_url": server.url, "wordings": ONCE} | options)


def announced(messages):
    return [int(count) for count in re.findall(r"will make (\d+) request", messages)]


@pytest.fixture(scope="module")
def stimuli():
    return small_set().sample(8)


def test_a_planted_observer_is_recovered_through_every_wording(server, stimuli):
    labels = {each.tobytes(): label for each, label in zip(stimuli.images(), stimuli.trials["label"], strict=True)}

    def reply(asked):
        words = ["Different", "Same"]
        if "yes" in asked.text:
            words = ["Yes", "No"] if "differ" in asked.text else ["No", "Yes"]
        label = labels[asked.picture.tobytes()]
        return completion(words[label], {words[label]: 0.6, words[1 - label]: 0.3, "I": 0.1})

    server.reply = reply
    answers = load(server, wordings=None).answer(stimuli)
    for each in [answers, *answers.readings.values()]:
        assert each.labels.tolist() == stimuli.trials["label"].tolist()
        assert each.margins == pytest.approx((2 * each.labels - 1) * math.log(2))
        assert each.measures["p_neither"] == pytest.approx(0.1)


def test_what_is_no_answer_is_counted_and_not_asked_again(server, stimuli):
    replies = [
        completion(None, refusal="Same policy: I will not."),
        completion(""),
        completion("They seem the same", finish="length"),
        completion("same", finish="content_filter"),
        failure(400, code="content_policy_violation"),
        completion("They are not the same.", {"They": 0.9, "Same": 0.1}),
        completion("Same", {"Same": 0.9, "Different": 0.1}),
        completion("Same", {"Same": 0.9, "Different": 0.1}),
    ]
    server.reply = lambda asked: replies[asked.number]
    for _ in range(2):
        result = probe.analyses.generalization(load(server, concurrency=1), stimuli)
        assert result.trials["decision"].tolist() == [-1, -1, -1, -1, -1, 0, 1, 1]
    assert len(server.asked) == 8
    assert "5 of the 8 replies" in result.finding
    assert "auc" not in set(result.summary["metric"])  # one answer has no margin


def test_a_tie_is_not_counted_as_wrong(server, stimuli):
    server.reply = lambda asked: completion(asked.text.split()[0])
    assert set(load(server, wordings="{choices}").answer(stimuli).labels) == {0}


@pytest.mark.parametrize("outage", [failure(503), (200, {"error": "down"}, {}), completion("", finish="abort")])
def test_an_outage_is_an_error_and_the_run_resumes(server, stimuli, outage, capsys):
    server.reply = lambda asked: completion("same") if asked.number < 3 else outage
    with pytest.raises(Unavailable):
        load(server, concurrency=1).answer(stimuli)
    server.reply, server.asked = lambda asked: completion("different"), []
    assert load(server).answer(stimuli).labels.tolist() == [1] * 3 + [0] * 5
    assert (announced(capsys.readouterr().err), len(server.asked)) == ([8, 5], 5)


def test_requests_overlap_and_all_wait_when_one_is_told_to(server, stimuli):
    together = threading.Barrier(3, timeout=10)

    def reply(asked):
        if 1 <= asked.number <= 3:
            together.wait()
            if asked.number == 1:
                return failure(429, headers={"Retry-After": "0.8"})
            time.sleep(0.4)
        return completion("same")

    server.reply = reply
    assert set(load(server, concurrency=3).answer(stimuli).labels) == {1}
    assert len(server.asked) == 9
    assert server.asked[4].time - server.asked[3].time >= 0.8


def test_settings_that_a_server_refuses_are_dropped_and_recorded(server, stimuli):
    def reply(asked):
        for name in ("logprobs", "temperature", "max_tokens"):
            if name in asked.body:
                return failure(400, "Use max_completion_tokens." if name == "max_tokens" else f"No {name} here.")
        return completion("same")

    server.reply = reply
    load(server).answer(stimuli)
    assert len(server.asked) == 8 + 4
    assert probe.analyses.generalization(load(server), stimuli).provenance["temperature"] != 0


def test_a_cache_that_cannot_keep_replies_stops_the_run_before_it_pays(server, stimuli):
    Path(".cache").mkdir()
    Path(".cache/replies.sqlite").write_text("not a database, and not to be deleted")
    with pytest.raises(ProbeError, match="cannot be kept"):
        load(server).answer(stimuli)
    assert not server.asked


def test_a_run_counts_its_requests_first_and_keeps_no_secret(server, run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    url = server.url.replace("//", "//me:pass%2Fword9@") + "?api-key=in-the-query"
    command = "analyze", "api:mock", f"--base-url={url}", "--wording", ONCE, "--trials", 4, "--objects", 24
    command += "--suite", "generalization,reflection", "--stimuli", "SQU"
    shown = []
    for status in (401, 404):
        server.reply = lambda asked, status=status: failure(status, f"{KEY} {asked.key} {asked.path} pass/word9")
        code, *printed = run(*command)
        assert code == 1
        shown += printed
    assert len(server.asked) == 2

    server.reply, server.asked = lambda asked: completion(f"Same. <b>{KEY}"), []
    code, output, messages = run(*command)
    assert code == 0, messages
    assert announced(messages.splitlines()[0]) == announced(messages) == [len(server.asked)]
    assert len({asked.picture.tobytes() for asked in server.asked}) == len(server.asked)
    assert server.asked[0].key.startswith("Basic ")
    assert server.asked[0].path == "/v1/chat/completions?api-key=in-the-query"
    written = [path.read_bytes().decode("latin1") for path in Path().rglob("*") if path.is_file()]
    everything = "".join([*shown, output, messages, *written])
    assert not [each for each in (KEY, "word9", "in-the-query", server.asked[0].key[6:]) if each in everything]


@pytest.mark.parametrize("url", [None, "localhost:8000", "http://me:12/secret@127.0.0.1/v1"])
def test_there_is_no_default_server(url):
    with pytest.raises(ProbeError, match="--base-url") as refusal:
        probe.load("api:mock", base_url=url)
    assert "secret" not in str(refusal.value)


def test_a_study_counts_the_requests_of_all_its_analyses(server, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr("probe.studies.jobs.speak_as", lambda name: None)
    Path("s.toml").write_text(f"""
        models = ["api:org/mock"]
        training_sets = []
        stimuli = {{ task = "odd-one-out" }}
        analysis = {{ suites = ["generalization"], stimuli = ["SQU"], trials = 4, objects = 24 }}
        suite.reflection = {{ stimuli = ["SQU"], trials = 4, objects = 24 }}
        hints."api:org/mock" = {{ base_url = "{server.url}", wordings = ["Which: {{choices}}?"] }}
    """)
    server.reply = lambda asked: completion("Top left.")
    outcome = Job(Plan.read(Path("s.toml")).searches[0].candidates[0], True, "auto", True)("cpu")
    assert [set(result.trials["decision"]) for result in outcome.results] == [{0}, {0}], outcome.failure
    assert announced(capsys.readouterr().err) == [len(server.asked)]
    assert (server.asked[0].key, server.asked[0].body["model"]) == (f"Bearer {KEY}", "org/mock")


@pytest.mark.data
def test_cue_conflict_is_a_question_with_sixteen_answers(server, data):
    server.reply = lambda asked: completion("A cat.")
    result = probe.analyses.human(load(server, wordings="It is {choices}."), "cue-conflict", trials=16, data=data)
    own = result.summary.query("model == 'api:mock' and condition == 'all'").set_index("metric")["value"]
    assert own["accuracy"] == pytest.approx((result.trials.query("tested")["truth"] == "cat").mean())
    assert set(result.provenance["ways_of_asking"]) == {asked.text for asked in server.asked}
    assert "airplane, bear" in result.tables["wordings"]["text"][0]
    pairs = probe.analyses.generalization(load(server, wordings="It is {choices}."), small_set().sample(2))
    assert {each.model for each in told_apart([pairs, result])} == {"api:mock"}


def test_beside_people_who_answered_a_folder(server, run):
    assert run("stimuli", draw_objects(Path("things"), 12), "--out", "shown", "--trials", 4)[0] == 0
    files = [path.relative_to("shown") for path in Path("shown/test").rglob("*.png")]
    pd.DataFrame({"participant": "p", "file": files, "response": "same"}).to_csv("shown/answers.csv", index=False)
    server.reply = lambda asked: completion(asked.text.split()[0])
    result = probe.analyses.human(load(server, wordings="{choices}"), "shown")
    assert "disagree on 100%" in result.finding
    assert len(result.tables["wordings"]) == 2


def test_a_suite_without_accuracies_still_gives_the_spread(server):
    server.reply = lambda asked: completion(asked.text.split()[0])
    result = probe.analyses.tolerance(load(server, wordings="{choices}", cache=False), small_set(), trials=2)
    assert any("ways of asking" in line and "accuracy" in line for line in result.details)


@pytest.mark.slow
@pytest.mark.weights
def test_transformers_serve_says_what_the_model_says_here(tiny_vlm, stimuli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [Path(sys.executable).with_name("transformers"), "serve", tiny_vlm, "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    options, few = {"wordings": "{choices}?", "max_tokens": 4}, stimuli.sample(2)
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as process:
        try:
            here = probe.load(f"vlm:{tiny_vlm}", device="cpu", tiling=True, **options).answer(few)
            _wait_for(port, process)
            served = probe.load(f"api:{tiny_vlm}", base_url=f"http://127.0.0.1:{port}/v1", **options).answer(few)
        finally:
            process.kill()
    for name, reading in served.readings.items():
        assert [text.strip() for text in reading.texts] == here.readings[name].texts
    assert served.scores is None  # it gives no log-probabilities
    assert np.all(served.labels == -1)


def _wait_for(port, process):
    for _ in range(900):
        assert process.poll() is None
        with socket.socket() as attempt:
            if not attempt.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.2)
    pytest.fail("transformers serve did not start")

"""The photorealistic sets. Most pictures here are small, since each has to be rendered."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, spatial

import probe
from probe import analyses
from probe.errors import ProbeError, Unavailable, Unsuitable
from probe.files import cache_folder
from probe.stimuli.scenes import layout, meshes, postprocess, render_cache, tracer
from tests.support import TINY_VIT, planted, value

SCENE = ["table_x_a", "table_y_a", "table_x_b", "table_y_b", "turn_a", "turn_b", "camera", "table", "wall"]
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def scenes():
    return probe.stimuli.load("photorealistic", canvas=48)


@pytest.fixture
def exposed(monkeypatch):
    """The shots that have been traced."""
    shots, expose = [], tracer.expose
    monkeypatch.setattr(tracer, "expose", lambda shot: shots.append(shot) or expose(shot))
    return shots


@given(seed=seeds, same_rotation=st.booleans())
def test_the_design_is_the_papers_and_no_scene_tells_the_label(seed, same_rotation):
    trials = layout.draw_trials(list("ABCDEFGHIJKLMNOP"), same_rotation, seed)
    same, different = (trials[trials["label"] == label].reset_index() for label in (1, 0))
    assert (trials["label"] == (trials["object_a"] == trials["object_b"])).all()
    assert same[[*SCENE, "object_a", "noise_seed"]].equals(different[[*SCENE, "object_a", "noise_seed"]])
    assert trials.value_counts(["object_a", "object_b"]).tolist() == [32] * 32
    assert different.value_counts("object_b").tolist() == [32] * 16
    for _, pair in different.groupby("object_a"):
        assert pair.groupby("table_x_a")["camera"].nunique().tolist() == [4] * 8
        assert pair.value_counts(["table", "wall"]).tolist() == [2] * 16
        assert (pair["table_x_a"] < pair["table_x_b"]).sum() == 16
        assert np.histogram(pair["rotation"], 4, (0, 180))[0].tolist() == ([32, 0, 0, 0] if same_rotation else [8] * 4)
    assert np.allclose(abs((trials["turn_a"] - trials["turn_b"] + 180) % 360 - 180), trials["rotation"])
    apart = np.hypot(trials["table_x_a"] - trials["table_x_b"], trials["table_y_a"] - trials["table_y_b"])
    assert apart.min() > 2 * meshes.RADIUS


@given(seed=seeds)
def test_the_largest_object_stays_in_the_picture(seed):
    rim = np.exp(2j * np.pi * np.arange(24) / 24) * meshes.RADIUS
    for camera, trials in layout.draw_trials(list("ABCD"), False, seed).groupby("camera"):
        x, y = (trials.filter(like=f"table_{axis}_").to_numpy().reshape(-1, 1) for axis in "xy")
        points = np.broadcast_arrays(x + rim.real, y + rim.imag, [[[0]], [[meshes.HEIGHT]]])
        assert abs(layout.CAMERAS[camera].project(np.reshape(points, (3, -1))) - 0.5).max() < 0.5


@given(seed=seeds, count=st.integers(4, 1024))
def test_samples_are_balanced_and_nested(scenes, seed, count):
    trials = scenes.sample(count, seed).trials
    same, different = (Counter(trials[trials["label"] == k].filter(like="object_").to_numpy().ravel()) for k in (1, 0))
    assert (len(trials), trials["label"].sum()) == (count, (count + 1) // 2)
    assert max(abs(same[name] - different[name]) for name in same | different) <= 1 + count % 2
    assert set(scenes.sample(count // 2, seed).trials["trial"]) <= set(trials["trial"])


def test_eleven_of_the_sixteen_objects_change_shape_as_they_turn(scenes):
    def change(solid):
        points = np.concatenate([part.vertices for part in solid.parts])
        turned = points[::20] @ meshes.rotation("z", 90).T
        return spatial.KDTree(points).query(turned)[0].max()

    assert len(scenes.object_ids) == 16
    assert sum(change(solid) > 0.12 for solid in scenes.solids.values()) == 11


def test_masks_fill_the_boxes_and_show_what_is_in_front(scenes, monkeypatch):
    monkeypatch.setattr(tracer, "SAMPLES", 1)
    some = replace(scenes, canvas=96)._with_boxes().sample(10, seed=1)
    hidden = 0
    for shot, masks, boxes in zip(some._shots(), some.masks(), some.boxes, strict=True):
        alone = [tracer.expose(shot._replace(stands=(stand,))).masks[0] for stand in shot.stands]
        for mask, (x, y, width, height) in zip(alone, boxes, strict=True):
            [(down, across)] = ndimage.find_objects(mask.astype(int))
            slack = across.start - x, down.start - y, x + width - across.stop, y + height - down.stop
            assert 0 <= min(slack) <= max(slack) <= 3
        assert np.array_equal(masks.sum(axis=0), alone[0] | alone[1])
        assert not (masks & ~np.array(alone)).any()
        hidden += (alone[0] & alone[1]).sum()
    assert hidden


def test_the_counterfactual_changes_object_b_and_little_else(scenes):
    different = scenes.sample(12).where(scenes.sample(12).trials["label"] == 0)
    copy = different.with_copy()
    assert copy.trials[SCENE].equals(different.trials[SCENE])
    assert copy.trials["object_b"].equals(different.trials["object_a"].rename("object_b"))
    assert (copy.trials["label"] == 1).all()
    assert np.array_equal(copy.boxes, scenes.boxes[different.trials.index - 1])
    change = abs(copy.images().astype(int) - different.images()).mean(axis=-1)
    on_b = (copy.masks() | different.masks())[:, 1]
    reseeded = replace(copy, trials=copy.trials.assign(noise_seed=1)).images().astype(int)
    assert change[on_b].mean() > 20
    assert np.median(change[~on_b]) < 0.5 * np.median(abs(reseeded - different.images()).mean(axis=-1)[~on_b])


def test_two_objects_turned_alike_are_not_pixel_copies():
    alike = probe.stimuli.load("Photorealistic-Same-Rotation-G", canvas=48, trials=8)
    same = alike.where(alike.trials["label"] == 1)
    assert alike.name == "photorealistic-same-rotation-G"
    for image, (a, b) in zip(same.images(), same.masks(), strict=True):
        assert np.array_equal(image[..., 0], image[..., 2])
        assert sorted(image[a].ravel()) != sorted(image[b].ravel())


def test_denoising_comes_nearer_to_a_long_exposure(scenes, monkeypatch):
    shot = scenes._shots([1])[0]._replace(canvas=96)
    short = tracer.expose(shot)
    monkeypatch.setattr(tracer, "SAMPLES", 144)
    truth = tracer.expose(shot._replace(noise_seed=1)).light
    raw, denoised = (np.median(abs(light / truth - 1)) for light in (short.light, postprocess.denoise(short)))
    assert denoised < 0.65 * raw
    assert np.median(postprocess.denoise(short) / truth) == pytest.approx(1, abs=0.02)


def test_only_what_is_asked_for_is_rendered_and_an_interruption_resumes(scenes, exposed, monkeypatch, capsys):
    some = scenes.sample(6)
    with monkeypatch.context() as patch:
        patch.setattr(postprocess, "denoise", lambda exposure: exposure.light if len(exposed) < 3 else sys.exit())
        with pytest.raises(SystemExit):
            some.prepare()
    some.prepare()
    assert "Rendering 4 images of photorealistic; 2 more are cached." in capsys.readouterr().err
    some.images(), some.masks(), some.with_copy().images()
    assert len(exposed) == 7


def test_a_damaged_picture_is_rendered_again(scenes):
    first = scenes.images([3])
    [file] = (cache_folder() / "renders").iterdir()
    file.write_bytes(file.read_bytes()[:500])
    assert np.array_equal(scenes.images([3]), first)


def test_several_processes_render_the_pixels_that_one_does(scenes, monkeypatch, exposed):
    alone = scenes.images(slice(8))
    monkeypatch.setenv("PROBE_CACHE", "another")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert np.array_equal(scenes.images(slice(8)), alone)
    assert len(exposed) == 8  # none more in this process


def test_the_cache_tells_apart_whatever_changes_a_picture(scenes):
    [shot] = scenes._shots([0])
    first, second = shot.stands
    repainted = meshes.Solid(tuple(replace(part, colours=part.colours / 2) for part in first.solid.parts))
    stands = [first._replace(**change) for change in ({"solid": repainted}, {"x": 0}, {"y": 0}, {"turn": 0})]
    changes = {"camera": layout.Camera(0, 20, 5), "table": "", "wall": "", "noise_seed": 0, "canvas": 49}
    shots = [shot, *(shot._replace(stands=(stand, second)) for stand in stands)]
    shots += [shot._replace(**{name: changes[name]}) for name in shot._fields[1:]]
    assert len(set(map(render_cache._path, shots))) == len(shots)


def test_what_cannot_work_is_refused_before_any_rendering(scenes, checkpoint, exposed):
    model = probe.load(checkpoint)
    for suite in (analyses.reflection, analyses.alignment, analyses.probes):
        with pytest.raises(Unsuitable, match="SQU"):
            suite(model, scenes)
    for ending in ("M", "flipped", "aligned"):
        with pytest.raises(Unsuitable, match=f"-{ending} needs flat objects"):
            probe.stimuli.load(f"photorealistic-{ending}")
    with pytest.raises(Unsuitable, match="mirrored"):
        scenes.with_copy("mirrored")
    with pytest.raises(ProbeError, match="testing only"):
        probe.train(TINY_VIT, scenes, out="never.pt", steps=1)
    with pytest.raises(ProbeError, match="1,024 images"):
        probe.stimuli.load("photorealistic", trials=2000)
    with pytest.raises(ProbeError, match="are flat"):
        probe.stimuli.load("SQU-same-rotation")
    assert not exposed


def test_the_other_suites_run_and_call_it_a_reconstruction(checkpoint, monkeypatch):
    monkeypatch.setattr(tracer, "SAMPLES", 1)
    suites = "generalization,bias,similarity"
    results = analyses.run(probe.load(checkpoint), suites, "photorealistic", trials=4, canvas=160)
    assert all("reconstruction" in result.tables["stimuli"]["notes"][0] for result in results)
    assert "photorealistic-M is skipped" in results[1].skipped[0]
    assert "alone on white" in results[2].skipped[0]
    assert "45–90° apart" in probe.report(results, "r.html").read_text()


def test_generalization_finds_the_angle_at_which_a_planted_observer_fails(scenes, monkeypatch):
    monkeypatch.setattr(tracer, "SAMPLES", 1)
    some = replace(scenes, canvas=224).sample(8)
    answers = some.trials["label"].astype(bool) & (some.trials["rotation"] < 90)
    by_picture = dict(zip(some.images().sum(axis=(1, 2, 3)).tolist(), answers - 0.5, strict=True))
    observer = planted(lambda image: by_picture[int(np.rint(image * 255).astype(int).sum())])
    result = analyses.generalization(observer, replace(some, comparable=True))
    bins = ["rotation_0_45", "rotation_45_90", "rotation_90_135", "rotation_135_180"]
    for metric in ("accuracy", "auc"):
        assert [value(result, condition, metric) for condition in [*bins, "all"]] == [1, 1, 0.5, 0.5, 0.75]
    assert "80–90%" in result.details[0]


def test_an_export_reads_back_but_gives_no_tiles_and_leaks_no_objects(scenes, checkpoint):
    some = scenes.sample(8)
    back = probe.stimuli.load(probe.stimuli.export(some, "out"))
    assert np.array_equal(back.images(), some.images())
    assert pd.read_csv("out/trials.csv")["extent_x_b"].tolist() == some.trials["x_b"].tolist()
    with pytest.raises(Unsuitable):
        analyses.reflection(probe.load(checkpoint), back)
    with pytest.raises(Unsuitable, match="rendered scenes"):
        probe.stimuli.load("out-M")
    assert set(scenes.unseen_by(back.keys()).object_ids) == set(scenes.object_ids) - set(some.object_ids)


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mitsuba", None)
    monkeypatch.setattr(tracer, "_import", tracer._import.__wrapped__)
    with pytest.raises(Unavailable, match=r'pip install "\.\[render\]"'):
        probe.stimuli.load("photorealistic")


def test_listing_the_sets_imports_no_renderer():
    command = [sys.executable, "-X", "importtime", "-m", "probe", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "photorealistic-same-rotation" in listed.stdout
    assert not any(name in listed.stderr for name in ("mitsuba", "drjit", "trimesh"))

"""Folders of the user's own meshes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import probe
from probe.errors import ProbeError
from probe.stimuli.scenes.mesh_files import read_meshes

RED, BLUE = (220, 20, 20), (20, 20, 220)
# A y-up tower of quads. Its texture is red above and blue below.
TOWER = """mtllib tower.mtl
v 0 0 0\nv 1 0 0\nv 1 0 1\nv 0 0 1\nv 0 2 0\nv 1 2 0\nv 1 2 1\nv 0 2 1
vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1
usemtl paint
f 1/1 2/2 6/3 5/4\nf 2/1 3/2 7/3 6/4\nf 3/1 4/2 8/3 7/4\nf 4/1 1/2 5/3 8/4\nf 5/4 6/4 7/3 8/3
"""


@pytest.fixture
def folder():
    Path("things").mkdir()
    Path("things/tower.obj").write_text(TOWER)
    Path("things/tower.mtl").write_text("newmtl paint\nmap_Kd tower.png\n")
    Image.fromarray(np.array([[RED]] * 8 + [[BLUE]] * 8, np.uint8)).save("things/tower.png")
    ball = trimesh.creation.icosphere(2, radius=300).apply_translation([900, 0, 0])
    ball.visual.vertex_colors = np.where(ball.vertices[:, 2:] > 0, RED, BLUE).astype(np.uint8)
    ball.export("things/ball.PLY", "ply")
    Path("things/._ball.ply").write_bytes(b"left by a Mac")
    return Path("things")


@pytest.mark.parametrize("as_glb", [False, True])
def test_meshes_stand_upright_in_their_own_colours(folder, as_glb):
    if as_glb:
        trimesh.load_scene(folder / "tower.obj").export(folder / "tower.glb")
        (folder / "tower.obj").unlink()
    scenes = probe.stimuli.load("things-same-rotation", canvas=64)
    assert (scenes.name, len(scenes), scenes.trials["rotation"].max()) == ("things-same-rotation", 128, 0)
    assert scenes.object_ids == ["ball.PLY", "tower.glb" if as_glb else "tower.obj"]
    for mask, (_, y, _, height) in zip(scenes.masks([1])[0], scenes.boxes[1], strict=True):
        redness = np.where(mask, scenes.images([1])[0] @ [1, 0, -1], 0)
        assert redness[y : y + height // 3].sum() > 0 > redness[y + 3 * height // 4 :].sum()


@pytest.mark.parametrize(
    ("name", "kind"), [("a.obj", "vertex_colors"), ("a.ply", "face_colors"), ("a.gltf", "vertex_colors")]
)
def test_plain_colours_are_read(folder, name, kind):
    block = trimesh.creation.box()
    setattr(block.visual, kind, (255, 0, 0))
    block.export(folder / name)
    assert np.allclose(read_meshes(folder)[name].parts[0].colours, (0.9, 0, 0))


def test_a_material_tints_vertex_colours(folder):
    block = trimesh.creation.box()
    block.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=(51, 51, 0))
    )
    block.visual.vertex_attributes["color"] = np.full((8, 4), (255, 0, 255, 255), np.uint8)
    block.export(folder / "block.glb")
    assert np.allclose(read_meshes(folder)["block.glb"].parts[0].colours, (0.2, 0, 0))


def test_edges_stay_sharp_and_curves_smooth(folder):
    trimesh.creation.cylinder(1, 1, sections=32).export(folder / "tin.stl")
    [tin] = read_meshes(folder)["tin.stl"].parts
    on_side = abs(tin.normals[:, 2]) < 0.5
    outwards = tin.vertices[on_side] * (1, 1, 0)
    assert np.allclose(tin.normals[on_side], outwards / np.linalg.norm(outwards, axis=1, keepdims=True), atol=1e-4)
    assert np.allclose(abs(tin.normals[~on_side]), (0, 0, 1))


def test_files_saved_on_windows_give_the_same_object(folder):
    clean = read_meshes(folder)["tower.obj"].digest
    (folder / "maps").mkdir()
    (folder / "tower.png").rename(folder / "maps/tower.png")
    (folder / "tower.mtl").write_text("newmtl paint\nmap_Kd maps\\tower.png\n", "utf-8-sig", newline="\r\n")
    (folder / "tower.obj").write_text(TOWER, "utf-8-sig", newline="\r\n")
    assert read_meshes(folder)["tower.obj"].digest == clean


def test_a_copy_counts_once(folder):
    shutil.copy(folder / "ball.PLY", folder / "ball (2).ply")
    assert len(read_meshes(folder)) == 2
    (folder / "tower.obj").unlink()
    with pytest.raises(ProbeError, match="one distinct mesh"):
        read_meshes(folder)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("broken.glb", "not a mesh", "Cannot read the mesh .*broken.glb"),
        ("points.obj", "v 0 0 0\nv 1 1 1\n", "points.obj: it has 0 triangles"),
        ("tower.mtl", "newmtl paint\nmap_Kd lost.png", "tower.obj needs lost.png"),
        ("ball.stl", "", "seem to be one object"),
        ("chair.fbx", "", "chair.fbx .* Export it as"),
    ],
)
def test_a_bad_file_is_named(folder, name, content, complaint):
    (folder / name).write_text(content)
    with pytest.raises(ProbeError, match=complaint):
        probe.stimuli.load(folder)

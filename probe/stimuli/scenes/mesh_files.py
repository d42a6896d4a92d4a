"""Reads a folder of the user's own meshes."""

import codecs
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from probe.arrays import AnyFloat
from probe.errors import ProbeError, Unavailable, Unsuitable, brief
from probe.files import read_text
from probe.stimuli.pictures.image_io import is_hidden
from probe.stimuli.scenes.meshes import Part, Solid
from probe.stimuli.scenes.paint import linear
from probe.stimuli.scenes.tracer import INSTALL

# The angle about x that stands each format's models upright: 90 where y is up by custom.
UPRIGHT = {".glb": 90, ".gltf": 90, ".obj": 90, ".ply": 0, ".stl": 0}
UNREAD = {".3ds", ".blend", ".dae", ".fbx", ".usdz"}  # found too, so that such a file is named rather than passed over
MAX_MEGABYTES, MAX_TRIANGLES = 500, 500_000
TEXTURE_SIDE = 512
CREASE = 40  # degrees; a sharper edge stays sharp
CLAY = "#a8a49c"


def find_meshes(folder: Path) -> list[Path]:
    suffixes = {*UPRIGHT, *UNREAD}
    found = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    return sorted(path for path in found if not any(map(is_hidden, path.relative_to(folder).parts)))


def read_meshes(folder: Path) -> dict[str, Solid]:
    """One object a file. Copies count once."""
    paths = find_meshes(folder)
    if sum(path.stat().st_size for path in paths) > MAX_MEGABYTES * 1e6:
        raise ProbeError(f"{folder} holds more than {MAX_MEGABYTES} MB of meshes. Simplify them, or take fewer.")
    by_stem: dict[Path, Path] = {}
    for path in paths:
        if path.suffix.lower() in UNREAD:
            raise ProbeError(f"{path} is in a format that cannot be read. Export it as GLB, and move it out.")
        if (twin := by_stem.setdefault(path.with_suffix(""), path)) != path:
            raise ProbeError(f"{twin} and {path.name} seem to be one object. Remove one, or rename it.")
    by_digest: dict[str, tuple[str, Solid]] = {}
    for path in paths:
        solid = _read(path)
        by_digest.setdefault(solid.digest, (path.relative_to(folder).as_posix(), solid))
    if len(by_digest) < 2:
        raise Unsuitable(f"{folder} holds one distinct mesh, {paths[0].name}, and pairs need two. Add another.")
    return dict(by_digest.values())


def _read(path: Path) -> Solid:
    try:
        import trimesh
    except ImportError as error:
        raise Unavailable(f"Reading meshes needs trimesh. {INSTALL}") from error
    missing: list[str] = []

    class Beside(trimesh.resolvers.FilePathResolver):  # type: ignore[misc]
        """Notes the materials and textures that are not there, for trimesh would paint the mesh grey in silence."""

        def get(self, name: str) -> bytes:
            try:
                content = super().get(name.replace("\\", "/"))
            except OSError, ValueError:
                missing.append(name)
                raise
            return content.removeprefix(codecs.BOM_UTF8)

    kind = path.suffix.lower()
    try:
        content = read_text(path).encode() if kind in (".obj", ".gltf") else path.read_bytes()
        loaded = trimesh.load_scene(io.BytesIO(content), kind[1:], Beside(str(path))).dump()
        pieces = [piece for piece in loaded if isinstance(piece, trimesh.Trimesh) and piece.area > 0]
        if not 0 < (triangles := sum(len(piece.faces) for piece in pieces)) <= MAX_TRIANGLES:
            raise ValueError(f"it has {triangles:,} triangles, where 1 to {MAX_TRIANGLES:,} can be rendered")
        solid = Solid.of(_part(piece).turned("x", UPRIGHT[kind]) for piece in pieces)
    except Exception as error:  # each of trimesh's parsers fails in its own ways
        if not missing:
            raise ProbeError(f"Cannot read the mesh {path}: {brief(error)}. Repair or remove it.") from error
    if missing:
        raise ProbeError(f"The mesh {path} needs {missing[0]}. Put that file beside it.")
    return solid


def _part(mesh: Any) -> Part:
    """With a vertex for each corner of each triangle, so that edges can be sharp."""
    corners = mesh.faces.ravel()
    colours, uv = _paint(mesh.visual, corners)
    colours = colours if uv is not None else np.broadcast_to(colours, (len(corners), 3))
    faces = np.arange(len(corners)).reshape(-1, 3)
    return Part(np.array(mesh.vertices[corners]), faces, colours.clip(0, 0.9), uv=uv, normals=_corner_normals(mesh))


def _paint(visual: Any, corners: NDArray[np.integer]) -> tuple[AnyFloat, AnyFloat | None]:
    """A picture and each corner's place in it, or else the colours of the corners."""
    if visual.kind == "face":
        return linear(visual.face_colors[:, :3]).repeat(3, axis=0), None
    if visual.kind != "texture":
        return linear(visual.vertex_colors[corners, :3] if visual.kind else CLAY), None
    is_gltf = hasattr(visual.material, "baseColorFactor")
    material = visual.material if is_gltf else visual.material.to_pbr()
    tint = np.ones(3) if material.baseColorFactor is None else material.baseColorFactor[:3] / 255
    if material.baseColorTexture is None or visual.uv is None:
        if (painted := visual.vertex_attributes.get("color")) is None:
            return tint, None
        return tint * painted[corners, :3] / (1 if painted.dtype.kind == "f" else np.iinfo(painted.dtype).max), None
    picture = linear(np.asarray(material.baseColorTexture.convert("RGB").resize((TEXTURE_SIDE, TEXTURE_SIDE))))
    return picture * (tint if is_gltf else 1), visual.uv[corners] * (1, -1) + (0, 1)


def _corner_normals(mesh: Any) -> AnyFloat:
    """The mean normal of the triangles that meet at each corner, without those beyond a crease."""
    places = np.unique(np.array(mesh.vertices), axis=0, return_inverse=True)[1].ravel()[mesh.faces.ravel()]
    at_place = sparse.csr_array((np.ones(len(places)), (np.arange(len(places)), places)))
    meeting, normals = (at_place @ at_place.T).tocoo(), mesh.face_normals.repeat(3, axis=0)
    meeting.data *= sum(axis[meeting.row] * axis[meeting.col] for axis in normals.T) > np.cos(np.radians(CREASE))
    sums = meeting @ (normals * mesh.face_angles.reshape(-1, 1)) + 1e-30
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)

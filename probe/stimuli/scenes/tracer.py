"""Path-traces a shot. This is the only module that builds Mitsuba's scenes."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe.arrays import AnyFloat
from probe.errors import Unavailable
from probe.stimuli.scenes.layout import AIM, FIELD_OF_VIEW, Shot
from probe.stimuli.scenes.meshes import RADIUS, Finish, Part, curve, smooth_normals
from probe.stimuli.scenes.surfaces import TABLES, WALLS

INSTALL = 'Install it from a clone of probe with: pip install ".[render]"'
GPU_VARIANT, CPU_VARIANT = "cuda_ad_rgb", "scalar_rgb"  # the second needs no system library
SAMPLES, BOUNCES = 12, 2
ROOM_WIDTH, WALL_HEIGHT, TABLE_DEPTH, TABLE_END = 9, 3.2, 4.2, 1.6
TEXELS_PER_UNIT = 90
FINISHES = {"gloss": {"roughness": 0.17}, "satin": {"roughness": 0.36}, "metal": {"roughness": 0.36, "metallic": 0.9}}


class Exposure(NamedTuple):
    """The noisy light, and what each pixel sees."""

    light: AnyFloat  # [canvas, canvas, 3], as are the next two
    albedo: AnyFloat
    normal: AnyFloat
    depth: AnyFloat  # [canvas, canvas]: how far behind the point that the camera aims at
    masks: NDArray[np.bool_]  # [2, canvas, canvas]

    @property
    def on_object(self) -> NDArray[np.bool_]:
        return np.asarray(self.masks.any(axis=0))


@cache
def _import() -> tuple[Any, str]:
    try:
        import drjit
        import mitsuba
    except ImportError as error:
        raise Unavailable(f"Rendered scenes need Mitsuba. {INSTALL}") from error
    drjit.set_thread_count(1)  # its threads queue for Python's lock at every ray, so two are slower than one
    try:
        mitsuba.set_variant(GPU_VARIANT, CPU_VARIANT)
        # A driver may have CUDA but no OptiX.
        mitsuba.load_dict({"type": "scene", "shape": {"type": "cube"}}, parallel=False)
    except ImportError, RuntimeError:
        return mitsuba, CPU_VARIANT
    return mitsuba, str(mitsuba.variant())


def mitsuba() -> Any:
    module, variant = _import()
    module.set_variant(variant)  # the user's own code may have chosen another since
    return module


def _load(description: dict[str, Any]) -> Any:
    return mitsuba().load_dict(description, parallel=False)  # in parallel, it waits forever for the threads it lacks


def expose(shot: Shot) -> Exposure:
    mi = mitsuba()
    shapes = [
        _mesh(part.turned("z", stand.turn).at(stand.x, stand.y), _paint(part))
        for stand in shot.stands
        for part in stand.solid.parts
    ]
    scene = _load(
        {"type": "scene", **_room(shot.table, shot.wall), **{f"part_{i}": shape for i, shape in enumerate(shapes)}}
    )

    def render(integrator: dict[str, Any], sampler: dict[str, Any]) -> AnyFloat:
        sensor = {
            "type": "perspective",
            "fov": FIELD_OF_VIEW,
            "to_world": mi.ScalarTransform4f().look_at(shot.camera.position.tolist(), AIM.tolist(), [0, 0, 1]),
            "sampler": sampler,
            # With a box filter and fixed blocks, the pixels do not depend on the number of threads.
            "film": {"type": "hdrfilm", "width": shot.canvas, "height": shot.canvas, "rfilter": {"type": "box"}},
        }
        tracer = _load(integrator | {"block_size": 16})
        return np.array(tracer.render(scene, _load(sensor), seed=shot.noise_seed))

    # The two passes send the same camera rays. Nesting the first in the second would trace every path twice.
    sampler = {"type": "multijitter", "sample_count": SAMPLES}
    light = render({"type": "path", "max_depth": BOUNCES + 1}, sampler)
    guides = render({"type": "aov", "aovs": "albedo:albedo,normal:sh_normal"}, sampler)
    # One ray through the middle of each pixel. Whatever it meets above an object's place is that object.
    centres = {"type": "stratified", "sample_count": 1, "jitter": False}
    points = render({"type": "aov", "aovs": "point:position"}, centres)[..., -3:]
    x, y, z = np.moveaxis(points, -1, 0)
    masks = np.array([(np.hypot(x - stand.x, y - stand.y) < RADIUS + 0.005) & (z > 1e-4) for stand in shot.stands])
    return Exposure(light, guides[..., -6:-3], guides[..., -3:], (AIM - points) @ shot.camera.axes[:, 2], masks)


def _room(table: str, wall: str) -> dict[str, Any]:
    """A table against a wall, lit by a window on the left and by the rest of the room."""
    start = mitsuba().ScalarTransform4f
    upright = start().translate([0, TABLE_END, WALL_HEIGHT / 2]).rotate([1, 0, 0], 90)
    return {
        "table": _mesh(_table_top(), _surface(table)),
        "wall": {
            "type": "rectangle",
            "to_world": upright.scale([ROOM_WIDTH / 2, WALL_HEIGHT / 2, 1]),
            "bsdf": _surface(wall),
        },
        "window": {
            "type": "rectangle",
            "to_world": start().look_at([-4.7, -1.9, 3.5], [0, 0, 0], [0, 0, 1]).scale([0.6, 0.75, 1]),
            "emitter": {"type": "area", "radiance": {"type": "rgb", "value": [100, 95.5, 88]}},
        },
        # Bounced rays find an even glow by themselves, so every shadow ray can go to the window.
        "glow": {"type": "constant", "radiance": {"type": "rgb", "value": [0.38, 0.4, 0.44]}, "sampling_weight": 0.0},
    }


@cache
def _table_top() -> Part:
    """From the wall forwards, over a rounded edge and down an apron. The texture follows it round."""
    profile = curve([(TABLE_END, 0), (-1.3, 0), (-1.3, -0.17), (-1.12, -0.17), (-1.12, -1)], 0.025, 280)
    along = np.linspace(1, 0, len(profile))
    vertices = np.array([(ROOM_WIDTH * (u - 0.5), y, z) for y, z in profile for u in (0, 1)])
    faces = np.array([(0, 2, 1), (1, 2, 3)]) + np.arange(0, len(vertices) - 2, 2)[:, None, None]
    faces, uv = faces.reshape(-1, 3), np.array([(u, v) for v in along for u in (0, 1)])
    return Part(vertices, faces, uv=uv, normals=smooth_normals(vertices, faces))


@cache
def _surface(name: str) -> Any:
    paint, finish = (TABLES | WALLS)[name]
    sides = ROOM_WIDTH, TABLE_DEPTH if name in TABLES else WALL_HEIGHT
    u, v = np.meshgrid(*(np.arange(0, side, 1 / TEXELS_PER_UNIT) for side in sides))
    return _load(_material(finish, _picture(paint(u, v).clip(0, 0.9))))


@cache
def _vertex_paint(finish: Finish) -> Any:
    colour = {"type": "mesh_attribute", "name": "vertex_color"}
    return _load({"type": "twosided", "bsdf": _material(finish, colour)})


def _picture(colours: AnyFloat) -> dict[str, Any]:
    return {"type": "bitmap", "bitmap": mitsuba().Bitmap(np.ascontiguousarray(colours, np.float32)), "raw": True}


def _material(finish: Finish, colour: dict[str, Any]) -> dict[str, Any]:
    if finish == "matte":
        return {"type": "diffuse", "reflectance": colour}
    return {"type": "principled", "base_color": colour, **FINISHES[finish]}


def _paint(part: Part) -> Any:
    if part.uv is None or part.colours is None:
        return _vertex_paint(part.finish)
    return _load({"type": "twosided", "bsdf": _material(part.finish, _picture(part.colours))})


def _mesh(part: Part, bsdf: Any) -> Any:
    fields = {"positions": part.vertices, "normals": part.normals, "texcoords": part.uv}
    given = {name: np.ascontiguousarray(values, np.float32) for name, values in fields.items() if values is not None}
    mesh = mitsuba().Mesh("part", faces=np.ascontiguousarray(part.faces, np.uint32), **given)
    mesh.set_bsdf(bsdf)
    if part.uv is None and part.colours is not None:
        mesh.add_attribute("vertex_color", np.ascontiguousarray(part.colours, np.float32))
    return mesh

"""The checkpoint format. See docs/formats.md."""

import json
from pathlib import Path
from typing import Any

import msgspec
import torch
import xxhash
from torch import Tensor, nn

from probe.errors import ProbeError, brief
from probe.files import atomic_write
from probe.models.loading import backbones
from probe.models.loading.tensor_files import read_tensor_file
from probe.models.metadata import Architecture, Preprocessing, Training
from probe.models.model import Model
from probe.models.running.inputs import prepare
from probe.models.running.runner import fingerprint
from probe.models.running.runtime import Runtime
from probe.tasks import SAME_DIFFERENT, Task
from probe.version import __version__

FORMAT = "probe-checkpoint"
FORMAT_VERSION = 1
# Of the reference output's length. Kernels differ by far less; a wrong activation by far more.
REFERENCE_TOLERANCE = 2e-3


class Description(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    probe_version: str = __version__
    architecture: Architecture
    preprocessing: Preprocessing
    task: Task = SAME_DIFFERENT
    labels: tuple[str, ...] = SAME_DIFFERENT.choices  # by these, a release that knows no tasks refuses another's file
    training: Training | None
    reference_output: list[float]

    def __post_init__(self) -> None:
        if self.labels != self.task.choices:
            raise ValueError(f"its labels are not those of {self.task.describe()}")


def save(model: Model, path: Path) -> None:
    if model.ablation:
        raise ProbeError(f"{model.name} would be read back with all its heads. Save the intact model, and ablate that.")
    assert model.architecture
    assert model.head
    description = Description(
        architecture=model.architecture,
        preprocessing=model.preprocessing,
        task=model.task,
        labels=model.task.choices,
        training=model.training,
        reference_output=_reference_output(model).tolist(),
    )
    content = msgspec.to_builtins(description)
    for part, module in (("backbone", model.backbone), ("head", model.head)):
        content[part] = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    write_checked(content, path)


def load(path: Path, runtime: Runtime) -> Model:
    return restore(read_tensor_file(path), path, runtime)


def restore(content: Any, path: Path, runtime: Runtime) -> Model:
    content = _checked(content, path, FORMAT)
    description = _describe(content, path)
    with backbones.seeded(0), backbones.Unfilled():
        backbone = backbones.build(description.architecture)
        head = nn.Linear(content["head"]["weight"].shape[1], len(description.labels))
    for part, module in (("backbone", backbone), ("head", head)):
        try:
            module.load_state_dict(content[part], assign=True)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise ProbeError(f"{path} does not fit {description.architecture.name} as installed: {detail}") from error
        module.eval().to(runtime.device)

    model = Model(
        path.stem,
        backbone,
        head,
        description.preprocessing,
        runtime,
        description.architecture,
        description.training,
        task=description.task,
    )
    expected = torch.tensor(description.reference_output)
    if not (_reference_output(model) - expected).norm() <= REFERENCE_TOLERANCE * expected.norm():
        raise ProbeError(
            f"{path} does not give the output that it gave when it was saved, so this version of "
            f"{description.architecture.library} builds another model. Install the version that trained it."
        )
    return model.marked_as_loaded()


def read_training(path: Path) -> Training | None:
    return _describe(read_checked(path, FORMAT), path).training


def write_checked(content: dict[str, Any], path: Path) -> None:
    """torch.load notices a truncated file but not an altered one, so the file carries a checksum."""
    with atomic_write(path) as file:
        torch.save({**content, "checksum": _checksum(content)}, file)


def read_checked(path: Path, kind: str) -> dict[str, Any]:
    return _checked(read_tensor_file(path), path, kind)


def is_ours(content: object) -> bool:
    """Even if it is damaged, or is a resume file."""
    return isinstance(content, dict) and str(content.get("format")).startswith("probe-")


def _checked(content: Any, path: Path, kind: str) -> dict[str, Any]:
    if not isinstance(content, dict) or content.get("format") != kind:
        raise ProbeError(f"{path} is not the {kind.replace('-', ' ')} file that `probe train` writes. Name another.")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise ProbeError(f"{path} has format {version}, and this probe reads up to {FORMAT_VERSION}. Upgrade probe.")
    if content.pop("checksum", None) != _checksum(content):
        raise ProbeError(f"{path} is damaged or was edited: its checksum is wrong. Copy it again, or train again.")
    return content


def _describe(content: dict[str, Any], path: Path) -> Description:
    try:
        return msgspec.convert(content, Description)
    except msgspec.ValidationError as error:
        raise ProbeError(f"{path} is damaged: {brief(error)}. Copy it again, or train again.") from error


def _checksum(content: dict[str, Any]) -> str:
    def stand_in(value: object) -> str:
        return fingerprint({"": value}) if isinstance(value, Tensor) else repr(value)

    return xxhash.xxh3_128_hexdigest(json.dumps(content, default=stand_in, skipkeys=True).encode())


def _reference_output(model: Model) -> Tensor:
    """The embedding and logits of a fixed picture. It is made of integers, so it is the same everywhere."""
    assert model.head
    y, x, channel = torch.meshgrid(*map(torch.arange, (model.preprocessing.size,) * 2 + (3,)), indexing="ij")
    pattern = (x // 8 * 37 + y // 8 * 91 + channel * 53) % 256
    picture = torch.where((x // 64 + y // 64) % 2 == 0, pattern, 255).to(model.runtime.device, torch.uint8)
    with model.runtime.exact.inference(model.backbone):
        embedding = model.backbone(prepare(picture[None], model.preprocessing))
        output = torch.cat([embedding, model.head(embedding)], dim=1)[0].cpu()
    if not output.isfinite().all():
        raise ProbeError(f"{model.name} gives outputs that are not finite. Train it again with a lower learning rate.")
    return output

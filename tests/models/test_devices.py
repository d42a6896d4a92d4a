"""It starts on the machines that users have, and fp32 is fp32 whatever they have told torch."""

from unittest.mock import Mock

import pytest
import torch

import probe
from probe.models.running import runtime
from probe.models.running.interventions import Passes
from probe.models.running.runtime import Runtime, can_compile, usable_gpus
from probe.studies.local_workers import devices
from tests.support import TINY_VIT, small_set

BACKENDS = torch.backends
SETTINGS = (BACKENDS, BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv)


@pytest.fixture
def cards(monkeypatch):
    def install(count, capability):
        runtime._say_once.cache_clear()
        monkeypatch.setattr(BACKENDS.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_100", "compute_120"])

    return install


@pytest.mark.parametrize(
    ("capability", "cause"),
    [(Mock(side_effect=RuntimeError("The NVIDIA driver is too old")), "too old"), (lambda _: (6, 1), r"6.1")],
)
def test_a_card_that_torch_cannot_use_gives_way_to_the_cpu(cards, capsys, capability, cause):
    cards(1, capability)
    assert probe.load(TINY_VIT).runtime.device.type == "cpu"
    assert devices("auto") == ["cpu"]
    assert capsys.readouterr().err.count(cause) == 1
    with pytest.raises(probe.ProbeError, match=cause):
        probe.load(TINY_VIT, device="cuda")


def test_only_the_cards_that_torch_has_code_for_are_used(cards):
    capabilities = [(7, 0), (8, 6), (9, 0), (10, 3), (13, 0)]
    cards(5, lambda card: capabilities[torch.device(card).index if isinstance(card, torch.device) else card])
    assert usable_gpus() == devices("auto") == ["cuda:1", "cuda:3", "cuda:4"]
    assert Runtime.choose() == Runtime(torch.device("cuda:1"), "bf16")


@pytest.fixture(params=["high", "medium", "tf32"])
def lowered(request):
    if request.param == "tf32":
        BACKENDS.fp32_precision = "tf32"
    else:
        torch.set_float32_matmul_precision(request.param)
    yield request.param
    torch.set_float32_matmul_precision("highest")
    for setting in (BACKENDS, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul):
        setting.fp32_precision = "none"


def settings():
    return [setting.fp32_precision for setting in SETTINGS]


def test_the_backbone_and_the_head_run_unrounded(checkpoint, lowered):
    model, before, met = probe.load(checkpoint, device="cpu", precision="fp32"), settings(), set()
    for part in (model.backbone, model.head):
        part.register_forward_hook(lambda _, __, out: met.add((BACKENDS.mkldnn.matmul.fp32_precision, out.dtype)))
    with torch.autocast("cpu"):
        model.margins(small_set("SHA").sample(2))
    assert met == {("ieee", torch.float32)}
    assert settings() == before


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_fp32_on_a_gpu_leaves_the_users_settings_as_they_were(lowered, monkeypatch):
    monkeypatch.setattr(BACKENDS.cudnn, "deterministic", True)
    before = settings()
    with Runtime(torch.device("cuda"), "fp32").arithmetic():
        assert BACKENDS.cuda.matmul.fp32_precision == BACKENDS.cudnn.conv.fp32_precision == "ieee"
        assert BACKENDS.cudnn.deterministic
        assert not BACKENDS.cuda.matmul.allow_tf32
    assert settings() == before
    if lowered == "tf32":  # what inherited its value still does
        BACKENDS.fp32_precision = "ieee"
        assert BACKENDS.cuda.matmul.fp32_precision == "ieee"
    else:
        assert torch.get_float32_matmul_precision() == lowered


@pytest.mark.parametrize("operator", ["_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported"])
def test_a_torch_without_a_private_operator_gives_the_plain_networks_gradients(checkpoint, monkeypatch, operator):
    monkeypatch.setattr(torch.ops.mkldnn, operator, Mock(side_effect=AttributeError), raising=False)
    model = probe.load(checkpoint, device="cpu")
    passes = Passes(model, model.runtime.exact)
    inputs = passes.inputs(small_set("SHA").images([0, 1])).requires_grad_()
    [theirs] = torch.autograd.grad(model.head(model.backbone(inputs)).diff().sum(), inputs)
    for _ in range(2):  # weights are packed when they are used again
        [ours] = torch.autograd.grad(passes.margins(inputs).sum(), inputs)
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_a_machine_whose_compiler_fails_cannot_compile(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda _: Mock(side_effect=RuntimeError("Failed to find C compiler")))
    assert not can_compile.__wrapped__(torch.device("cpu"))

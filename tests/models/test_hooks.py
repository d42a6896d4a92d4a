"""Recording and patching from Python, gradients on the fast path, and TransformerLens."""

import numpy as np
import pytest
import torch

import probe
from probe.models.hooks import analysing
from probe.models.running.interventions import Passes
from tests.support import TINY_CNN, TINY_VIT, small_set

STIMULI = small_set("SHA").sample(40)
SITE = "blocks.2.hook_resid_post"


def with_head(name, **options):
    model = probe.load(name, **options)
    torch.manual_seed(0)
    model.head = torch.nn.Linear(model.embeddings(STIMULI).shape[1], 2).to(model.runtime.device)
    return model


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_patching_any_site_with_itself_changes_nothing(name):
    model, stimuli = with_head(name, precision="fp32"), STIMULI.sample(3)
    with model.recording(list(model.sites)) as recorded:
        before = model.margins(stimuli)
    for site, activations in recorded.items():
        with model.patching({site: lambda _, rows, own=activations: torch.from_numpy(own[rows])}):
            np.testing.assert_allclose(model.margins(stimuli), before, atol=1e-6)
    assert not model.is_hooked


def test_a_recording_keeps_its_rows_through_batches_and_rescoring(checkpoint):
    exact, half = (probe.load(checkpoint, precision=precision) for precision in ("fp32", "bf16"))
    with half.recording([SITE]) as recorded:
        half.margins(STIMULI.sample(4, seed=1))
        half.margins(STIMULI)
    np.testing.assert_allclose(recorded[SITE], exact.record(STIMULI, [SITE])[SITE], atol=1e-5)
    assert half.runtime.precision == "bf16"


@pytest.mark.parametrize("tokens", [slice(None), slice(1)])
def test_a_recording_that_is_patched_in_gives_the_decisions_of_fp32(tokens):
    """The head is set to cut through the middle of the patched trials, where rounding flips many."""
    exact, half = (with_head(TINY_VIT, precision=precision) for precision in ("fp32", "bf16"))

    def patched(model):
        recorded = torch.from_numpy(model.record(STIMULI.with_copy("mirrored"), [SITE])[SITE])

        def patch(activation, rows):
            activation[:, tokens] = recorded[rows, tokens].to(activation)

        return model.margins(STIMULI, {SITE: patch})

    exact.head.bias.data[1] -= float(np.median(patched(exact)))
    half.head = exact.head
    truth, found = patched(exact), patched(half)
    assert np.array_equal(found > 0, truth > 0)
    closest = np.argsort(abs(truth))[:4]
    np.testing.assert_allclose(found[closest], truth[closest], atol=1e-5)


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: np.zeros(40)[rows],
        lambda rows: torch.zeros(40, 2)[rows],
        lambda rows: torch.zeros(40, 2)[rows, 0],
        lambda rows: STIMULI.trials.iloc[rows],
        lambda rows: rows % 2 == 0,
        lambda rows: rows.tolist(),
        torch.from_numpy,
        torch.tensor,
        list,
    ],
)
def test_only_a_patch_from_inside_an_analysis_may_read_its_rows(checkpoint, use):
    def patch(_, rows):
        met.append(len(rows))
        use(rows)

    model, two, met = probe.load(checkpoint), STIMULI.sample(2), []
    with model.patching({SITE: patch}), analysing(), pytest.raises(probe.ProbeError, match="`rows`"):
        model.margins(two)
    with analysing():
        model.margins(two, {SITE: patch})
    assert met == [2, 2]


def test_a_patch_holds_for_its_block_alone_and_never_enters_the_cache(checkpoint):
    model = probe.load(checkpoint, precision="fp32")
    with model.patching({SITE: lambda activation, _: activation * 0}), model.recording([SITE]) as recorded:
        assert np.ptp(model.margins(STIMULI)) < 1e-6
        model.backbone(torch.zeros(2, 3, 160, 160, device=model.runtime.device))
    assert (recorded[SITE].shape, recorded[SITE].any()) == ((2, 101, 64), False)
    assert np.ptp(model.margins(STIMULI)) > 1e-4


def test_a_resumed_pass_honours_the_users_hook_once(checkpoint):
    model, site = probe.load(checkpoint, precision="fp32"), "blocks.2.hook_resid_pre"
    with model.patching({site: lambda activation, _: activation.roll(1, -1)}):
        passes = Passes(model)
        inputs = passes.inputs(STIMULI.images(slice(4)))
        margins, recorded = passes.record(inputs, [site])
        torch.testing.assert_close(passes.resumed(inputs, site, recorded[site]), margins)
        np.testing.assert_allclose(margins.cpu(), model.margins(STIMULI)[:4], atol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_gradients_on_the_fast_path_are_autograds(checkpoint, precision, tolerance):
    model = probe.load(checkpoint, precision=precision)
    passes = Passes(model)
    inputs = passes.inputs(STIMULI.images(slice(3))).requires_grad_()
    [ours] = torch.autograd.grad(passes.margins(inputs).sum(), inputs)
    [theirs] = torch.autograd.grad(model.head(model.backbone(inputs)).diff().sum(), inputs)
    assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_the_lens_gives_the_activations_of_transformerlens_own_bridge():
    from transformer_lens.HookedRootModule import HookedRootModule
    from transformer_lens.model_bridge import TransformerBridge
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 192}
    source = ViTForImageClassification(ViTConfig(image_size=64, num_labels=2, initializer_range=0.2, **sizes))
    source.save_pretrained("vit")
    model = probe.load("vit", normalization="half", device="cpu")
    images = torch.randn(2, 3, 64, 64)
    bridge, lens = TransformerBridge.boot_transformers("vit", device="cpu"), model.lens()
    assert isinstance(lens, HookedRootModule)

    (_, theirs), (logits, ours) = bridge.run_with_cache(images), lens.run_with_cache(images)
    assert set(ours) == set(model.sites)
    for site, activation in ours.items():
        torch.testing.assert_close(activation, theirs[site], atol=1e-4, rtol=1e-4, msg=site)
    torch.testing.assert_close(logits, source.eval()(images).logits, atol=1e-4, rtol=0)

    def without_a_head(z, hook):
        return z * torch.tensor([1, 0, 1])[:, None]

    hooks = [("blocks.0.attn.hook_z", without_a_head)]
    changed = lens.run_with_hooks(images, fwd_hooks=hooks)
    torch.testing.assert_close(changed, bridge.run_with_hooks(images, fwd_hooks=hooks), atol=1e-4, rtol=0)
    assert not torch.allclose(changed, logits, atol=1e-2)
    assert not model.is_hooked

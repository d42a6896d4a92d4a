"""Searches for subspaces and probes on some objects, and tests them on whole images of others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probe.arrays import Arrays, Indices
from probe.console import progress
from probe.errors import Unsuitable
from probe.interpret import regions
from probe.interpret.alignment_search import search, sharing, swap
from probe.interpret.caching import finite, measurement
from probe.interpret.pair_probes import PairProbe, turned_by
from probe.interpret.token_bank import TokenBank, object_tokens
from probe.models.model import Model
from probe.models.running.interventions import Passes
from probe.stimuli import ComposedSet
from probe.stimuli.feature_pairs import FEATURES, features_shown


@measurement
def search_and_test(
    model: Model, searching: ComposedSet, sources: ComposedSet, testing: ComposedSet, steps: int, seed: int
) -> Arrays:
    """Margins [trials, layers] after each intervention: `swap`, `swap_control`, `push` and `push_control`.

    `probe` is the pair probe's own margin. `source` and `wrong_source` say which instance in `sources` a trial used,
    or are -1 where none suits. `axes_FEATURE_LAYER` is a subspace. `layer_PART` is where a feature's swap, the
    `relation`'s push or the `probe` did best on `sources`, so that no layer is picked on the trials that test it.
    """
    passes, sites = Passes(model), regions.sites_ending(model, "hook_resid_pre")
    if not passes.resumes:
        raise Unsuitable(f"The search runs {model.name} on a few tokens, which needs a timm ViT without hooks.")
    layers = _search(passes, sites, searching, steps, seed)
    bank, rng = TokenBank.record(passes, sources, sites), np.random.default_rng(seed)
    partners, related = features_shown(testing)[:, -2], testing.trials["related"].to_numpy()
    feature = testing.trials["feature"].map(FEATURES.index).to_numpy()
    shared = sharing(feature, related)
    right, wrong = bank.draw(partners, shared, rng), bank.draw(partners, np.zeros_like(shared), rng)
    places = object_tokens(testing, passes.sites[sites[0]]).to(model.runtime.device)

    def test(rows: Indices, inputs: Tensor, number: int, activation: Tensor) -> dict[str, Tensor]:
        layer, batch = layers[number], torch.arange(len(rows))[:, None]

        def margins_with(where: Tensor, tokens: Tensor) -> Tensor:
            return passes.resumed(inputs, sites[number], activation.index_put((batch, where), tokens))

        def swapped(instances: Indices) -> Tensor:
            each = zip(activation[batch, target], bank.objects(number, instances[rows]), feature[rows], strict=True)
            return margins_with(target, torch.stack([swap(base, source, layer.axes[f]) for base, source, f in each]))

        target, pair = places[rows, -1], places[rows, -2:].flatten(1)
        push = torch.tensor(1.0 - 2 * related[rows]).to(activation)[:, None, None] * layer.probe.push
        return {
            "swap": swapped(right),
            "swap_control": swapped(wrong),
            "probe": layer.probe.read(activation[batch, pair]),
            "push": margins_with(pair, activation[batch, pair] + push),
            "push_control": margins_with(pair, activation[batch, pair] - push),
        }

    batches = []
    with progress("Intervening", len(testing)) as advance:
        for rows in passes.batches(len(testing)):
            inputs = passes.inputs_of(rows, testing)
            recorded = passes.record(inputs, sites)[1]
            found = [test(rows, inputs, number, recorded[site]) for number, site in enumerate(sites)]
            batches.append({name: finite(model, torch.stack([each[name] for each in found], 1)) for name in found[0]})
            advance(len(rows))
    axes = {
        f"axes_{name}_{number}": finite(model, each)
        for number, layer in enumerate(layers)
        for name, each in zip(FEATURES, layer.axes, strict=True)
    }
    margins = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    scores = [_try_out(passes, bank, sources, number, site, layers[number], seed) for number, site in enumerate(sites)]
    chosen = {f"layer_{part}": np.array(np.argmax([each[part] for each in scores])) for part in scores[0]}
    return margins | axes | chosen | {"source": right, "wrong_source": wrong}


@dataclass
class _Layer:
    axes: Sequence[Tensor]  # by feature
    probe: PairProbe


def _search(passes: Passes, sites: list[str], stimuli: ComposedSet, steps: int, seed: int) -> list[_Layer]:
    bank, layers = TokenBank.record(passes, stimuli, sites), []
    with progress("Searching layers", len(sites)) as advance:
        for number, site in enumerate(sites):
            axes = [search(passes, bank, stimuli, number, site, f, steps, seed) for f in range(len(FEATURES))]
            layers.append(_Layer(axes, PairProbe.fit(passes, bank, stimuli, number, site)))
            advance(1)
    return layers


def _try_out(
    passes: Passes, bank: TokenBank, stimuli: ComposedSet, number: int, site: str, layer: _Layer, seed: int
) -> dict[str, int]:
    """On how many of the bank's trials each intervention turns the answer, and the probe is right."""
    related, labels = (stimuli.trials[column].to_numpy() for column in ("related", "label"))
    feature = stimuli.trials["feature"].map(FEATURES.index).to_numpy()
    sources = bank.draw(bank.features[:, -2], sharing(feature, related), np.random.default_rng(seed))
    tokens, target = bank.tokens[number].clone(), bank.places[-1]
    for row, source in enumerate(bank.objects(number, sources)):
        tokens[row, target] = swap(tokens[row, target], source, layer.axes[feature[row]])
    turned = ((bank.margins(passes, site, tokens) > 0).cpu().numpy() != labels) & (sources >= 0)
    return {name: int(turned[feature == at].sum()) for at, name in enumerate(FEATURES)} | {
        "relation": turned_by(layer.probe.push, passes, bank, stimuli, number, site),
        "probe": int(((layer.probe.read(bank.pairs(number)) > 0).cpu().numpy() == related).sum()),
    }

"""The fast way to ask: the picture passes through the model once, and then each wording with all its answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from probe.models.vlm.spellings import Spellings


class SharedPrefix:
    """`inputs` hold any one of the `prompts`, which are the tokens of each wording."""

    def __init__(self, network: Any, inputs: Mapping[str, Any], prompts: Sequence[list[int]]) -> None:
        tokens = inputs["input_ids"]
        self.network, self.count, self.device = network, len(tokens), tokens.device
        self.length = _shared_length(prompts)
        if tokens.tolist() not in ([prompt] * self.count for prompt in prompts):
            raise ValueError("The tokens depend on what the picture shows.")
        start = {
            name: value[:, : self.length] if _is_by_token(value, tokens) else value for name, value in inputs.items()
        }
        self.cache = network(**start, use_cache=True, logits_to_keep=1).past_key_values
        # In Qwen's models, a picture takes up fewer positions than it has tokens.
        skipped = getattr(network.base_model, "rope_deltas", None)
        self.first_position = self.length + (0 if skipped is None else skipped.to(self.device).view(-1, 1))

    def ask(self, prompt: list[int], spellings: Spellings, max_tokens: int) -> tuple[Tensor, list[list[int]]]:
        """The log-probability of each step, [pictures, steps], and the tokens that it would say."""
        question, stems = prompt[self.length :], spellings.stems[1:]
        tokens = torch.tensor([*question, *(stem[-1] for stem in stems)], device=self.device).expand(self.count, -1)
        places = [*range(len(question)), *(len(question) - 1 + len(stem) for stem in stems)]
        logits = self._logits(tokens, places, len(stems) + 1, self._mask(len(question), spellings))
        of_steps = logits[:, spellings.stem_of_step, spellings.token_of_step]
        of_steps = of_steps - logits.logsumexp(dim=-1)[:, spellings.stem_of_step]
        self._forget_after(len(prompt))
        said = self._greedy(logits[:, 0], len(question), max_tokens)
        self._forget_after(self.length)
        return of_steps, said

    def _mask(self, asked: int, spellings: Spellings) -> Tensor:
        """The answers lie one after another, but each token attends only to the prompt and to its own stem."""
        columns = {stem: asked + place for place, stem in enumerate(spellings.stems[1:])}
        sees = torch.ones(asked + len(columns), asked + len(columns), dtype=torch.bool).tril()
        sees[asked:, asked:] = False
        for stem, row in columns.items():
            sees[row, [columns[stem[:end]] for end in range(1, len(stem) + 1)]] = True
        sees = torch.nn.functional.pad(sees, (self.length, 0), value=True)
        return torch.where(sees, 0.0, -torch.inf).to(self.device).expand(self.count, 1, -1, -1)

    def _greedy(self, logits: Tensor, place: int, max_tokens: int) -> list[list[int]]:
        ends = torch.tensor(end_tokens(self.network), dtype=torch.long, device=self.device)
        said = logits.argmax(dim=-1, keepdim=True)
        while said.shape[1] < max_tokens and not torch.isin(said, ends).any(dim=1).all():
            logits = self._logits(said[:, -1:], [place + said.shape[1] - 1], 1)
            said = torch.cat([said, logits.argmax(dim=-1)], dim=1)
        return said.tolist()

    def _logits(self, tokens: Tensor, places: list[int], last: int, mask: Tensor | None = None) -> Tensor:
        positions = torch.tensor(places, device=self.device).expand(self.count, -1) + self.first_position
        output = self.network(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=self.cache,
            use_cache=True,
            logits_to_keep=last,
        )
        return output.logits[:, -last:].float()

    def _forget_after(self, length: int) -> None:
        """A cache that cannot go back raises an error: a recurrent one, or a sliding window that has moved."""
        self.cache.crop(length - self.cache.get_seq_length())


def end_tokens(network: Any) -> list[int]:
    ends = network.generation_config.eos_token_id
    return [ends] if isinstance(ends, int) else list(ends or ())


def _shared_length(prompts: Sequence[list[int]]) -> int:
    """Each keeps at least its last token, whose logits start the answer."""
    most = min(map(len, prompts)) - 1
    return next((place for place in range(most) if len({prompt[place] for prompt in prompts}) > 1), most)


def _is_by_token(value: Any, tokens: Tensor) -> bool:
    return isinstance(value, Tensor) and value.shape == tokens.shape and not value.is_floating_point()

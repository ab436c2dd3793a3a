"""The training peer of speed.py, which runs this under an interpreter that has PyTorch.

Reads settings and token ids as JSON on stdin. Prints target tokens a second for each precision.
"""

import json
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

Pair = list[list[int]]


class Peer(nn.Module):
    """`nn.Transformer`, pre-norm, with one table and with dropout in the same places as Refit's model."""

    def __init__(self, config: dict[str, Any], subwords: int) -> None:
        super().__init__()
        self.table = nn.Embedding(subwords, config["width"])
        nn.init.normal_(self.table.weight, std=config["width"] ** -0.5)
        self.positions = torch.randn(config["max_length"], config["width"])  # their values do not bear on speed
        self.dropout = nn.Dropout(config["dropout"])
        sizes = (config[key] for key in ("width", "heads", "encoder_layers", "decoder_layers", "filter", "dropout"))
        self.core = nn.Transformer(*sizes, batch_first=True, norm_first=True, bias=False)
        for layer in [*self.core.encoder.layers, *self.core.decoder.layers]:
            layer.dropout.p = layer.self_attn.dropout = config["inner_dropout"]
        for layer in self.core.decoder.layers:
            layer.multihead_attn.dropout = config["inner_dropout"]

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        return self.dropout(self.table(ids) * self.table.embedding_dim**0.5 + self.positions[: ids.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        states = self.core(
            self.embed(source),
            self.embed(nn.functional.pad(target[:, :-1], (1, 0))),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1]),
            tgt_is_causal=True,
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )
        return states @ self.table.weight.T


def batches(pairs: list[Pair], tokens: int) -> Iterator[list[torch.Tensor]]:
    """Sorted by length over the whole corpus, which leaves little padding."""
    group: list[Pair] = []
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]), len(pair[0]))):
        if group and (len(group) + 1) * max(map(len, pair)) > tokens:
            yield [nn.utils.rnn.pad_sequence(list(map(torch.tensor, side)), True) for side in zip(*group, strict=True)]
            group = []
        group.append(pair)


def tokens_a_second(job: dict[str, Any], precision: str, data: list[list[torch.Tensor]]) -> float:
    config = job["config"]
    model = Peer(config, job["subwords"])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.997), 1e-9, config["weight_decay"], fused=True)
    for _ in range(2):  # the first pass builds the kernels for every shape
        start = time.perf_counter()
        for source, target in data:
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                logits = model(source, target).flatten(0, 1)
                loss = nn.functional.cross_entropy(
                    logits, target.flatten(), ignore_index=0, label_smoothing=config["label_smoothing"]
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return sum(int(target.count_nonzero()) for _, target in data) / (time.perf_counter() - start)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    data = random.Random(0).sample(list(batches(job["pairs"], job["config"]["batch_tokens"])), job["steps"])
    speeds = {precision: tokens_a_second(job, precision, data) for precision in job["precisions"]}
    print(json.dumps({"version": torch.__version__, "speeds": speeds}))

"""Trains a Transformer as a skilled user of PyTorch would, and prints the target tokens of each update.

It has a process for each core, batches that are sorted by length, a loss on real tokens only, and fused Adam.
Its argument is a JSON object with those of `main`.
"""

import itertools
import json
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from batching import padded, read_lines, sorted_batches
from torch import nn

DROPOUT = 0.3
PAD, UNK, BOS, EOS = SPECIAL_IDS = range(4)


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)

    def forward(self, x, memory=None, mask=None):
        y = self.norm(x)
        parts = self.query(y), *self.key_value(y if memory is None else memory).chunk(2, -1)
        heads = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(*heads, attn_mask=mask, is_causal=mask is None)
        return x + F.dropout(self.out(y.transpose(1, 2).flatten(2)), DROPOUT)


class Layer(nn.Module):
    def __init__(self, width, feed_forward, heads, decodes):
        super().__init__()
        self.own, self.cross = Attention(width, heads), Attention(width, heads) if decodes else None
        up, down = nn.Linear(width, feed_forward), nn.Linear(feed_forward, width)
        self.ffn = nn.Sequential(nn.LayerNorm(width), up, nn.ReLU(), down)

    def forward(self, x, mask, memory=None):
        x = self.cross(self.own(x), memory, mask) if self.cross else self.own(x, mask=mask)
        return x + F.dropout(self.ffn(x), DROPOUT)


class Stack(nn.Module):
    def __init__(self, layers, width, feed_forward, heads, decodes):
        super().__init__()
        self.register_buffer("positions", torch.randn(256, width))  # as costly as sinusoids
        self.layers = nn.ModuleList(Layer(width, feed_forward, heads, decodes) for _ in range(layers))
        self.scale, self.norm = width**0.5, nn.LayerNorm(width)

    def forward(self, x, mask, memory=None):
        x = F.dropout(x * self.scale + self.positions[: x.shape[1]], DROPOUT)
        for layer in self.layers:
            x = layer(x, mask, memory)
        return self.norm(x)


class Model(nn.Module):
    def __init__(self, words, width, **shape):
        super().__init__()
        self.table = nn.Parameter(torch.randn(words, width) * width**-0.5)
        self.encoder, self.decoder = (Stack(width=width, **shape, decodes=each) for each in (False, True))

    def forward(self, source, previous, real, labels):
        mask = (source != PAD)[:, None, None]
        memory = self.encoder(F.embedding(source, self.table), mask)
        hidden = self.decoder(F.embedding(previous, self.table), mask, memory).flatten(0, 1)[real]
        return F.cross_entropy(hidden @ self.table.T, labels, label_smoothing=0.1)


def main(source, target, batch_size, mode, **shape):
    """`mode` is plain, compiled or bfloat16."""
    dist.init_process_group("gloo")
    rank, ranks, ids = dist.get_rank(), dist.get_world_size(), {}

    def encode(line):
        return [*(ids.setdefault(word, len(SPECIAL_IDS) + len(ids)) for word in line.split()), EOS]

    batches = sorted_batches(*(list(map(encode, read_lines(path))) for path in (source, target)), batch_size // ranks)
    model = Model(len(SPECIAL_IDS) + len(ids), **shape)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    step = nn.parallel.DistributedDataParallel(torch.compile(model, dynamic=True) if mode == "compiled" else model)
    endless = itertools.cycle(batches)
    while True:
        of_all_ranks = list(itertools.islice(endless, ranks))
        sources, targets = map(padded, zip(*of_all_ranks[rank], strict=True))
        real = targets.flatten().nonzero()[:, 0]
        with torch.autocast("cpu", enabled=mode == "bfloat16"):
            loss = step(sources, F.pad(targets[:, :-1], (1, 0), value=BOS), real, targets.flatten()[real])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(f"update {sum(len(labels) for batch in of_all_ranks for _, labels in batch)}", flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

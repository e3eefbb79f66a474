"""The batches of the PyTorch loops."""

import random

import torch


def read_lines(path):
    with open(path, encoding="utf-8") as file:
        return file.read().splitlines()


def sorted_batches(sources, targets, size):
    """Returns shuffled batches of `size` target tokens. Pairs of like lengths share one, so it has little padding."""
    batches, filled = [[]], 0
    for pair in sorted(zip(sources, targets, strict=True), key=lambda pair: (len(pair[1]), len(pair[0]))):
        if filled >= size:
            batches.append([])
            filled = 0
        batches[-1].append(pair)
        filled += len(pair[1])
    random.Random(0).shuffle(batches)
    return batches


def padded(rows, value=0):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)

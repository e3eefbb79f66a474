"""Runs Sockeye 3's trainer, and prints the target tokens of each update. Duplicates that fill up a batch count."""

import torch.distributed as dist
from sockeye import constants, train, training

step = training.EarlyStoppingTrainer._step


def announced_step(trainer, batch):
    result = step(trainer, batch)
    tokens = (batch.labels[constants.TARGET_LABEL_NAME] != constants.PAD_ID).sum()
    dist.all_reduce(tokens)
    if dist.get_rank() == 0:
        print(f"update {int(tokens)}", flush=True)
    return result


training.EarlyStoppingTrainer._step = announced_step
train.main()

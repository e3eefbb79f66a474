"""Runs Sockeye 1.18's trainer, and prints the target tokens of each update. Duplicates that fill up a batch count."""

from sockeye import train, training  # it insists on coming before MXNet

# isort: split
import mxnet

step = training.EarlyStoppingTrainer._step


def announced_step(trainer, model, batch, *arguments, **keywords):
    step(trainer, model, batch, *arguments, **keywords)
    mxnet.nd.waitall()
    print(f"update {(batch.label[0].asnumpy() != 0).sum()}", flush=True)


training.EarlyStoppingTrainer._step = announced_step
train.main()

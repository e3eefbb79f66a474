"""Trains a model of its own making through `create_training_model`, and leaves the loop to the caller.

Usage: python examples/train_from_python.py SOURCE TARGET PARAMS_TO_WRITE [PARAMS_TO_START_FROM]
"""

import sys
from argparse import Namespace

from sockeye_lite.data_io import BatchOptions, ParallelSampleIter, read_corpus
from sockeye_lite.lr_scheduler import create_scheduler
from sockeye_lite.model import ModelConfig
from sockeye_lite.train import create_training_model

# isort: split
import mxnet as mx  # after sockeye_lite, which makes it importable under today's NumPy


def main(source, target, output, pretrained=None):
    corpus, validation = read_corpus(source, target).hold_out(50)
    config = ModelConfig.for_corpus(
        corpus,
        num_layers=1,
        transformer_model_size=32,
        transformer_attention_heads=4,
        transformer_feed_forward_num_hidden=64,
    )
    args = Namespace(
        no_bucketing=False, params=pretrained, gradient_compression_type=None, gradient_compression_threshold=None
    )
    model = create_training_model(
        config,
        args,
        [mx.cpu(0), mx.cpu(1)],
        ParallelSampleIter(corpus, BatchOptions(batch_size=256)),
        create_scheduler({"initial_learning_rate": 0.005}),
        resume_training=False,
        training_state_dir=None,
    )
    print(f"perplexity before: {model.evaluate(validation).perplexity:.3f}")
    for _ in range(200):
        model.update()
    print(f"perplexity after: {model.evaluate(validation).perplexity:.3f}")
    model.save_params_to_file(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

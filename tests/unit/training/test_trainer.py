import pytest

from sockeye_lite.core.backend import mx
from sockeye_lite.data_io import BatchOptions, ParallelSampleIter, read_corpus
from sockeye_lite.lr_scheduler import create_scheduler
from sockeye_lite.model import ModelConfig
from sockeye_lite.training import Limits, Trainer, TrainingModel
from tests.toy import SIZES


@pytest.mark.parametrize("validation_interval", [None, 3])
def test_a_checkpoint_without_validation_is_no_plateau(toy, validation_interval):
    corpus = read_corpus(toy.source, toy.target)
    config = ModelConfig.for_corpus(corpus, num_layers=1, **SIZES["transformer"])
    schedule = create_scheduler(
        {"learning_rate_scheduler_type": "plateau-reduce", "learning_rate_reduce_num_not_improved": 1}
    )
    model = TrainingModel(
        config, [mx.cpu()], ParallelSampleIter(corpus, BatchOptions(32)), True, schedule, None, options={"threads": 1}
    )
    trainer = Trainer(model, Limits(max_updates=9, max_num_checkpoint_not_improved=2), checkpoint_interval=1)
    if validation_interval:
        trainer.extend(lambda t: t.report({"perplexity-val": 100 - t.progress.updates}), trigger=validation_interval)
    trainer.run()
    assert (trainer.progress.updates, trainer.step.learning_rate) == (9, schedule.base_rate)
    assert trainer.history.best_first()[0].number == 9

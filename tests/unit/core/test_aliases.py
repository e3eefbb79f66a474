import dataclasses

from sockeye_lite.data_io import ParallelSampleIter, read_corpus
from sockeye_lite.training import Evaluation


def test_released_names_reach_the_new_ones(toy):
    evaluation = Evaluation(tokens=2, loss=1.0, surprise=3.0, correct=1)
    assert (evaluation.surprise, evaluation.nll, dataclasses.replace(evaluation, surprise=4.0).nll) == (3, 3, 4)
    iterator = ParallelSampleIter(corpus := read_corpus(toy.source, toy.target))
    assert iterator.codec is corpus.codec is corpus.tokenizers
    assert iterator.survey() == iterator.bucket_statistics()
    iterator.codec = None
    assert iterator.tokenizers is None

"""Published Hugging Face models give the token ids, scores and outputs of transformers itself. It downloads 2 GB."""

from pathlib import Path

import pytest

from benchmarks.harness.bench import T5_PREFIX
from sockeye_lite.formats import load_model
from sockeye_lite.formats.huggingface.hub import download
from sockeye_lite.inference import Translator

BEAMS = (1, 4)
LINES, PASSAGES, PASSAGE_WORDS = 100, 10, 300
LICENCES = Path("/usr/share/common-licenses")
# Only their ids are compared. They hold what a reader might be tempted to tidy.
ROUGH_LINES = [
    "  two  spaces\tand a tab ",
    "cafe\u0301 na\u00efve\u00a0\u2026 \ufb01n",
    "猫 čł {x} 🙂",
    "A\u200bB\u00adC",
]


def assert_as_in_transformers(peer, multi30k, name, pairs, prefix="", longest=None):
    peer.require("torch", "transformers")
    folder = download(name)
    model, (sources, targets) = load_model(folder), zip(*pairs, strict=True)
    lines = [*(line for side in multi30k.sides("test", "raw") for line in side), *ROUGH_LINES]
    rows = None if model.config.options.zero_start_id is None else -1  # our softmax lacks Marian's start
    task = {"lines": lines, "pairs": pairs, "prefix": prefix, "beams": BEAMS, "longest": longest, "rows": rows}
    ids, scores, outputs = peer.call("run_published", folder=folder, **task)

    encoded = model.tokenizers.source.encode(lines)
    assert [encoded.words(number) for number in range(len(lines))] == ids
    translator = Translator([model], source_prefix=prefix, text_handling=False)
    error = max(abs(ours / theirs - 1) for ours, theirs in zip(translator.score(sources, targets), scores, strict=True))
    print(f"The ids of {len(lines):,} lines are equal. The largest error of a score is {error:.5%}.")
    assert error <= 0.001
    for beam, wanted in zip(BEAMS, outputs, strict=True):
        found = translator.translate(sources, beam_size=beam, **({"max_output_length": longest} if longest else {}))
        both = zip(found, (each.replace("\n", " ") for each in wanted), strict=True)
        different = [(ours, theirs) for ours, theirs in both if ours != theirs]
        print(f"With beam {beam}, {len(pairs) - len(different)} of {len(pairs)} outputs are equal.")
        assert len(different) <= 0.02 * len(pairs), different


@pytest.mark.parametrize("name", ["hf:google-t5/t5-small", "hf:google/flan-t5-small"])
def test_t5_translates_alike(peer, multi30k, name):
    assert_as_in_transformers(peer, multi30k, name, multi30k.pairs("test", "raw")[:LINES], T5_PREFIX, longest=100)


@pytest.mark.skipif(not LICENCES.is_dir(), reason=f"its passages come from {LICENCES}")
def test_bart_summarises_alike(peer, multi30k):
    texts = [path.read_text().split() for path in sorted({path.resolve() for path in LICENCES.iterdir()})]
    passages = [words[PASSAGE_WORDS : 2 * PASSAGE_WORDS] for words in texts if len(words) > 2 * PASSAGE_WORDS]
    pairs = [(" ".join(words), " ".join(words[:40])) for words in passages[:PASSAGES]]
    assert_as_in_transformers(peer, multi30k, "hf:facebook/bart-large-cnn", pairs)

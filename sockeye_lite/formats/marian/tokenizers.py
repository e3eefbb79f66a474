"""Makes our tokenizers from Marian's vocabularies and SentencePiece models."""

import re
from collections.abc import Mapping

import yaml

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.fitted_model import WORD_START
from sockeye_lite.tokenization.pretrained import Conventions, fill_rows, language_tags
from sockeye_lite.tokenization.pretrained_pieces import PretrainedSentencePiece
from sockeye_lite.tokenization.subwords import load_sentencepiece
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab
from sockeye_lite.tokenization.words import WordTokenizer

PREPROCESS_NAME = "preprocess.sh"
# OPUS-MT's script maps single characters to ASCII with sed. We read those rules, and never run it.
_SED_RULE = re.compile(r"""-e ['"]s/([^\x00-\x7f])( \*)?/((?:\\.|[^/\\])*)/g['"]""")


def read_tokenizer(files: Mapping[str, bytes], side: str, vocab_name: str, rows: int, origin: str) -> Tokenizer:
    """Returns the tokenizer of the `side` source or target, with one entry for each of the embedding's `rows`."""
    model_name = vocab_name if vocab_name.endswith(".spm") else f"{side}.spm"
    try:
        tokens = _tokens(files[vocab_name], vocab_name)
        entries = fill_rows(tokens, rows)
        "".join(entries).encode()  # lone surrogates could never be written again
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{origin}: {vocab_name} is no vocabulary ({' '.join(str(error).split())}).") from None
    if missing := [token for token in ("</s>", "<unk>") if token not in entries]:
        raise InputError(f"{origin}: {vocab_name} lacks {missing[0]}.")
    if len(tokens) < rows * 0.99:  # Marian itself only ever cuts a vocabulary short
        raise InputError(f"{origin}: {vocab_name} has {len(tokens):,} entries, but the model has {rows:,}.")
    # Marian starts from zeros and pads with a mask, so </s> stands in for both tokens.
    eos = entries.index("</s>")
    vocab = Vocab(entries, SpecialIds(pad=eos, unk=entries.index("<unk>"), bos=eos, eos=eos))
    if model_name not in files:
        if sum(entry.startswith(WORD_START) for entry in entries) > rows / 10:
            raise InputError(f"{origin} is incomplete: its vocabulary holds pieces, but it has no {model_name}.")
        return WordTokenizer(vocab)
    script = files.get(PREPROCESS_NAME, b"").decode(errors="replace")
    conventions = Conventions(
        language_tokens=language_tags(entries) if side == "source" else {},
        language_place="tag" if side == "source" else "before",
        control_tokens=["</s>", "<s>", "<pad>"],
        replacements={old: re.sub(r"\\(.)", r"\1", new) for old, _, new in _SED_RULE.findall(script)},
        blanks_controls=r"\p{C}" in script,
    )
    try:
        return PretrainedSentencePiece(vocab, files[model_name], vars(conventions))
    except InputError as error:
        raise InputError(f"{origin}: {model_name} is {error}") from None


def _tokens(content: bytes, name: str) -> dict[int, str]:
    """Returns a vocabulary's tokens by id. It is a SentencePiece model, YAML, or one token on each line."""
    if name.endswith(".spm"):
        processor = load_sentencepiece(content)
        return dict(enumerate(processor.id_to_piece(list(range(len(processor))))))
    text = content.decode("utf-8-sig")
    if not name.endswith((".yml", ".yaml", ".json")):
        return dict(enumerate(text.replace("\r\n", "\n").removesuffix("\n").split("\n")))
    # Marian writes control characters as they are, which YAML forbids or takes for the end of a line.
    hidden = re.sub(
        "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029]", lambda each: chr(0x10_0000 + ord(each[0])), text
    )
    scalars = []
    for event in yaml.parse(hidden, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # so that `no` stays a string
        if isinstance(event, yaml.ScalarEvent):
            scalars.append(re.sub("[\U00100000-\U00102029]", lambda each: chr(ord(each[0]) - 0x10_0000), event.value))
        elif isinstance(event, yaml.NodeEvent) and (scalars or not isinstance(event, yaml.MappingStartEvent)):
            raise ValueError("it must map each token to a number")
    return dict(zip(map(int, scalars[1::2]), scalars[::2], strict=True))

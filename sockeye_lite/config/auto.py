"""The rules of `--config auto`. docs/training.md says which rest on our measurements, and which on published recipes.

Effort is counted in the target tokens that the model of `quick` would train on in the same time.
`given` are the user's own options, which override the chosen ones, so the rules build around them.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sockeye_lite.config.length import schedule
from sockeye_lite.config.profile import Profile, Side
from sockeye_lite.model.ensemble import Architecture

Values = dict[str, Any]


class Recipe(NamedTuple):
    values: Values  # by flag
    reasons: list[str]


class Size(NamedTuple):
    data: float  # the fewest target tokens of a corpus that suits it
    training: float  # the fewest target tokens that it must train on, to beat the size before it
    cost: float  # the effort of one target token
    architectures: str  # which the members of an ensemble take in turns
    width: int
    feed_forward: int
    learning_rate: float


_LOCAL = "cnn/3:cnn/2 rnn/1:cnn/2 cnn/3:cnn/2 rnn/1:transformer/2"  # a letter's sound depends on its neighbours
_EDITING = "rnn/1:cnn/1:transducer rnn/1:cnn/2:plain rnn/1:transformer/1:transducer cnn/3:cnn/2:plain"
# A Transformer combines features best. Only a plain member can copy a stem twice.
_INFLECTING = "transformer/2:transducer transformer/2:transducer rnn/1:rnn/1:transducer transformer/2:plain"
_INSERTING = "rnn/1:cnn/1:transducer cnn/3:cnn/1:transducer"
WORD_SIZES = (
    Size(0, 0, 0.4, _LOCAL, 64, 128, 0.02),
    Size(25e3, 7e5, 0.9, _LOCAL, 128, 256, 0.01),
    Size(3e5, 1e6, 0.9, "transformer/3:transformer/2 rnn/1:transformer/2", 128, 256, 0.01),
    Size(5e5, 2e7, 2.5, "transformer/4:transformer/3", 192, 512, 0.007),
)
MONOTONIC_SIZES = (
    Size(0, 0, 0.4, _EDITING, 64, 128, 0.02),
    Size(25e3, 7e5, 0.9, _EDITING, 128, 256, 0.01),
    *WORD_SIZES[2:],
)
INFLECTION_SIZES = (
    Size(0, 0, 0.75, _INFLECTING, 64, 128, 0.02),
    Size(5e4, 1.5e6, 1.5, "transformer/3:transformer/2:transducer transformer/3:transformer/2:plain", 128, 256, 0.01),
)
INSERTION_SIZES = (Size(0, 0, 0.4, _INSERTING, 64, 128, 0.02), Size(25e3, 7e5, 0.7, _INSERTING, 128, 256, 0.01))
SENTENCE_SIZES = (
    Size(0, 0, 0.6, "transformer/2", 96, 192, 0.01),
    Size(5e4, 1.5e6, 1, "transformer/3:transformer/2", 128, 256, 0.01),
    Size(2e5, 1e7, 1.25, "transformer/4:transformer/3", 128, 256, 0.01),
    Size(1e6, 3e7, 2.7, "transformer/4:transformer/3", 192, 512, 0.007),
    Size(2e6, 1e8, 6, "transformer/6:transformer/3", 256, 1024, 0.005),
    Size(2e7, 5e8, 30, "transformer/6", 512, 2048, 0.002),
)
_MOST_MEMBERS, _FEW_PAIRS = 12, 10_000
_MOST_TRANSDUCER_TOKENS = 400  # it scores each of them at each place of the source
_TOKENS_PER_CORE, _FEWEST_UPDATES = 512, 2000  # a larger batch must leave so many
_TUNED_OPTIMIZERS = ("muon", "adam", "adamw")
_WIDTHS = ("transformer_model_size", "rnn_num_hidden", "cnn_num_hidden", "num_embed")


def is_symbols(side: Side) -> bool:
    """Says whether a side is spelled with spaces between a few short symbols, such as phones."""
    short = side.words >= 2 and side.characters <= 3.5 * side.words
    return short and side.vocabulary <= 1000 and side.single_words < 0.1


def is_lexicon(profile: Profile) -> bool:
    """Says whether the pairs are words or names, rather than sentences. A logogram counts as three letters."""
    sides = (profile.source, profile.target)
    letters = [
        side.words if is_symbols(side) else side.characters * (3 if side.alphabet > 1500 else 1) for side in sides
    ]
    is_inflection = profile.has_features and profile.source.words <= 3 and letters[0] <= 30
    return is_inflection or (max(letters) <= 30 and any(is_symbols(side) or side.words <= 2.3 for side in sides))


def is_near_copy(profile: Profile) -> bool:
    """Says whether the targets are words that are spelled much like their sources."""
    return (
        is_lexicon(profile)
        and profile.kept_letters > 0.5
        and not any(map(is_symbols, (profile.source, profile.target)))
    )


def _suits_transducer(profile: Profile, given: Mapping[str, Any]) -> bool:
    """A user who names the architecture gets just that."""
    target = profile.target
    tokens = target.vocabulary if is_symbols(target) else min(target.alphabet, target.decomposed_alphabet)
    suits = profile.is_monotonic and tokens <= _MOST_TRANSDUCER_TOKENS and not given.keys() & {"encoder", "decoder"}
    return is_lexicon(profile) and bool(given.get("transducer", suits))


def _sizes(profile: Profile, given: Mapping[str, Any]) -> tuple[Size, ...]:
    if not is_lexicon(profile):
        return SENTENCE_SIZES
    if not _suits_transducer(profile, given):
        return WORD_SIZES
    if profile.has_features:
        return INFLECTION_SIZES
    return INSERTION_SIZES if is_near_copy(profile) and profile.kept_letters > 0.99 else MONOTONIC_SIZES


def expected_tokens(profile: Profile) -> int:
    """Guesses the corpus's target tokens, before there is a tokenizer to count them."""
    target = profile.target
    each = target.words if is_symbols(target) else target.characters / (1 if is_lexicon(profile) else 4)
    return math.ceil(profile.pairs * (each + 1))


def default_effort(tokens: int, lexicon: bool = False) -> float:
    """Without a budget, a corpus of four times the size gets twice the time, and a large one more.

    A small lexicon gets enough for a whole ensemble.
    """
    return max(8000 * math.sqrt(tokens), min(4.5e6, 500 * tokens) if lexicon else min(1e6, 200 * tokens), 3 * tokens)


def for_text(profile: Profile, given: Mapping[str, Any]) -> Recipe:
    """Chooses how the text is split into tokens, and what follows from that."""
    sides, lexicon = (profile.source, profile.target), is_lexicon(profile)
    corpus = f"The data is {profile.pairs:,} pairs of {'words' if lexicon else 'sentences'}"
    if profile.prepared:
        own = profile.prepared.tokenizers
        alike, shared = own.source.splits_like(own.target), own.source_vocab == own.target_vocab
        values, reasons, has_factors = {}, [f"{corpus}, in the tokens that it was prepared with."], bool(own.factors)
    else:
        has_factors = bool(given.get("source_factors"))
        as_words = (has_factors or given.get("source_vocab"), given.get("target_vocab"))
        chosen = [
            "none" if fixed else _subwords(profile, side, given) for side, fixed in zip(sides, as_words, strict=True)
        ]
        subwords = list(given.get("subwords") or dict.fromkeys(chosen))
        alike, ends = len(set(subwords)) == 1, (subwords[0], subwords[-1])
        subwords *= 2 if subwords == ["letters"] and "subwords" not in given else 1  # only the source has features
        shared = alike and not (any(as_words) or "num_words" in given or "word_min_count" in given)
        values = {
            "subwords": subwords,
            "max-seq-len": list(map(_longest, sides, ends)),
            "byte-fallback": not lexicon and all(map(_are_pieces, subwords)),
        }
        values |= {"no-unicode-normalization": True} if profile.turns_marks and set(ends) == {"letters"} else {}
        reasons = [f"{corpus}. It is read as {' and written as '.join(map(_describe, dict.fromkeys(subwords)))}."]
    if not lexicon:
        values |= {
            "weight-tying": True,
            "weight-tying-type": "src_trg_softmax" if shared else "trg_softmax",
        }
    if has_factors and not given.get("source_factors_num_embed"):
        values["source-factors-combine"] = "sum"
    overlap = profile.kept_letters if is_near_copy(profile) else profile.shared_words
    if alike and (is_near_copy(profile) or overlap >= 0.6) and "copy" not in given:
        values["copy"] = True
        advice = "" if lexicon else " It then exports only to ONNX, unless you add --copy no."
        reasons.append(f"A target repeats {overlap:.0%} of its source, so the model can copy.{advice}")
    return Recipe(values, reasons)


def _subwords(profile: Profile, side: Side, given: Mapping[str, Any]) -> str:
    sides = (profile.source, profile.target)
    if (_suits_transducer(profile, given) or (is_lexicon(profile) and profile.has_features)) and not is_symbols(side):
        return "letters"
    if is_symbols(side) or side.has_subword_marks:
        return "none"
    if is_lexicon(profile) or any(map(is_symbols, sides)):
        return "decomposed" if side.decomposed_alphabet < 0.75 * side.alphabet else "char"
    # A larger corpus can teach more pieces. A script with thousands of characters needs room for them too.
    pieces = min(32_000, max(1000, 12 * math.sqrt(expected_tokens(profile))))
    return f"bpe:{round(pieces + max(each.alphabet for each in sides), -3):.0f}"


def _are_pieces(subwords: str) -> bool:
    return subwords.startswith(("bpe", "unigram"))


def _longest(side: Side, subwords: str) -> int:
    """Returns a length in tokens that spares nearly all pairs. It has a bound, as attention costs its square."""
    per_character = (
        3 if subwords in ("decomposed", "letters") else 0.5 if _are_pieces(subwords) and side.alphabet < 1000 else 1
    )
    tokens = side.most_words if subwords == "none" else math.ceil(side.most_characters * per_character) + 1
    return min(512, max(99, tokens))


def _describe(subwords: str) -> str:
    names = {
        "none": "the tokens between spaces",
        "char": "characters",
        "decomposed": "decomposed characters",
        "letters": "letters",
    }
    return names.get(subwords, f"subwords ({subwords})")


def for_training(
    profile: Profile, given: Mapping[str, Any], tokens: int, budget: float | None = None, cores: int = 1
) -> Recipe:
    """Chooses the model and how it is trained, for a corpus of so many target `tokens` and a `budget` of effort.

    `cores` that would stay idle get further members of an ensemble, or else a larger batch.
    """
    lexicon, sizes = is_lexicon(profile), _sizes(profile, given)
    effort = budget or default_effort(tokens, lexicon)
    size = [each for each in sizes if each.data <= tokens and each.training * each.cost <= effort][-1]
    # One model gains little from more epochs than these, so further ones get the rest. Pairs fill two cores evenly.
    useful_epochs = 24 * max(1, 4e5 / tokens) ** 0.2 / (2 if "transducer" in size.architectures else 1)
    room = effort / (useful_epochs * tokens * size.cost)
    members = 1 if room < 1.5 else min(_MOST_MEMBERS, 2 * max(1, int(room / 2)))  # the second member gains the most
    members = given.get("ensemble_size") or (1 if given.get("comparable_source") else members)
    trained = max(effort / size.cost / members, 0 if budget else tokens)  # only a budget leaves pairs unseen

    batch = 2 ** min(13, max(8, round(math.log2(math.sqrt(trained) * (0.6 if lexicon else 0.7)))))
    if members > 1 and not given.get("ensemble_size"):
        members = max(members, min(_MOST_MEMBERS, cores))
    while 2 * batch * members <= _TOKENS_PER_CORE * cores and trained / (2 * batch) >= _FEWEST_UPDATES:
        batch *= 2
    tokens_each = tokens / profile.pairs if given.get("batch_type") == "sentence" else 1
    batch_size = given.get("batch_size") or math.ceil(batch / tokens_each)
    per_epoch = math.ceil(tokens / (batch_size * tokens_each * given.get("update_interval", 1)))
    updates = given.get("max_updates") or math.ceil((given.get("max_num_epochs") or trained / tokens) * per_epoch)
    epochs = updates / per_epoch

    turns = _architectures(size, given)[:members]
    chosen = {"optimizer": "muon", **given, "encoder": turns[0].encoder, "decoder": turns[0].decoder}
    values = {
        **_model(size, turns, given),
        **_optimizer(size, turns[0], chosen["optimizer"]),
        **regularization(profile, updates, epochs, size.learning_rate, chosen),
        "learning-rate-scheduler-type": "linear-decay",
        "learning-rate-decay-fraction": 0.9,
        **schedule(updates, checkpoints=4, warmup=round(1.3 * math.sqrt(updates))),
        "ensemble-size": members,
        "batch-size": batch_size,
        "max-updates": None if given.get("max_num_epochs") else updates,
        "decode-and-evaluate": 0,
    }
    if given.get("freeze") or given.get("fixed_param_names"):  # a group must match a trained parameter
        values["parameter-groups"] = []
    elif "weight_decay" in given:
        values["parameter-groups"] = _bias_group(turns[0].decoder)
    if lexicon:  # its perplexity rises again while its accuracy still does
        values["optimized-metric"] = "accuracy"
    else:
        values |= {"softmax-samples": 768, "softmax-sampling": "frequency", "choose-repetition-penalty": True}
    if profile.pairs < _FEW_PAIRS:  # so few validation pairs would choose an earlier checkpoint by chance
        values["checkpoint-interval"] = updates

    kinds = ", ".join(dict.fromkeys(name for each in turns for name in (each.encoder, each.decoder)))
    model = f"{kinds} layers, {' + '.join(map(str, turns[0].layers))} deep and {values['num-embed']} wide"
    reasons = [f"{tokens:,} target tokens and the time for them suit {model}."]
    if values["transducer"] and "transducer" not in given:
        reasons.append("The targets follow their sources from left to right, which suits a transducer.")
    if members > 1 and "ensemble_size" not in given:
        reasons.append(f"That is more time than one model can use, so {members} are trained as an ensemble.")
    dropout = values["dropout"]
    reasons.append(f"Training takes {updates:,} updates, or {epochs:.1f} epochs, for which dropout is {dropout:g}.")
    return Recipe(values, reasons)


def regularization(profile: Profile, updates: int, epochs: float, rate: float, options: Mapping[str, Any]) -> Values:
    """Chooses what follows from a run's length alone. `options` name its encoder, decoder and optimizer."""
    lexicon = is_lexicon(profile)
    dropout = round(min(0.3, (0.115 if lexicon else 0.095) * math.log(max(1, epochs / 5))), 2)
    values: Values = {
        "dropout": dropout,
        "embed-dropout": dropout * (options["encoder"] != "transformer"),  # a Transformer's own dropout covers them
        **({} if lexicon else {"word-dropout": 0.08 * (epochs > 5)}),
    }
    if not lexicon and profile.pairs < _FEW_PAIRS and options["encoder"] == options["decoder"] == "transformer":
        values["concatenation"] = 0.4 * (epochs > 5)  # or it stops early on a source that is longer than it knows
    if options["optimizer"] not in _TUNED_OPTIMIZERS:
        return values
    # Weight decay forgets a weight after 1 / (rate x decay) updates: a third of the run, or less if it has many epochs.
    lifetime = updates / (3 if lexicon else max(3, 1.1 * math.sqrt(epochs)))
    decay = min(0.6, max(0.02, 1 / (rate * lifetime))) * (options["optimizer"] != "adam")  # which does not decouple
    groups = _bias_group(options["decoder"])
    if decay and not lexicon:
        # Rare words' rows must learn fast in a run that meets them once. In a long one, they learn by heart.
        repeated = min(1, math.log(max(1, epochs / 2), 4))
        groups.append(f"^embedding:rate={3 ** (1 - repeated):.2g},decay={2.7 * decay * 27 ** (repeated - 1):.2g}")
    return values | {"weight-decay": float(f"{decay:.2g}"), "parameter-groups": groups}


def _bias_group(decoder: str) -> list[str]:
    return ["output.bias:rate=20"] * (decoder == "rnn")  # configs/rnn.yaml says why


def speed_settings(values: Values) -> list[Any]:
    """Returns those of a training recipe's values on which the time of an update depends."""
    return [values[name] for name in ("encoder", "num-layers", "num-embed", "ensemble-size", "batch-size")]


def _architectures(size: Size, given: Mapping[str, Any]) -> list[Architecture]:
    """Returns the size's own, or else those that the user names. One name that is given alone holds for both sides."""
    own = list(map(Architecture, size.architectures.split()))
    if not given.keys() & {"encoder", "decoder", "num_layers", "ensemble_architectures"}:
        return own
    named = given.get("encoder") or given.get("decoder")
    names = given.get("encoder", named or own[0].encoder), given.get("decoder", named or own[0].decoder)
    layers = given.get("num_layers") or [
        1 if name == "rnn" else n for name, n in zip(names, own[0].layers, strict=True)
    ]
    stacks = [f"{name}/{count}" for name, count in zip(names, layers, strict=True)]
    first = Architecture(":".join(stacks + ["transducer"] * bool(own[0].transducer)))
    return [first, *given.get("ensemble_architectures", ())]


def _model(size: Size, turns: list[Architecture], given: Mapping[str, Any]) -> Values:
    """Gives all kinds of layers one width, so that any encoder fits any decoder."""
    width = next((given[name] for name in _WIDTHS if given.get(name)), size.width)
    width = width[0] if isinstance(width, tuple) else width
    first = turns[0]
    return {
        "encoder": first.encoder,
        "decoder": first.decoder,
        "num-layers": list(first.layers),
        "ensemble-architectures": turns[1:],
        "transducer": bool(first.transducer),
        **{name.replace("_", "-"): width for name in _WIDTHS},
        "transformer-attention-heads": math.gcd(width // 2, 4 if width < 512 else 8),
        "transformer-feed-forward-num-hidden": size.feed_forward * width // size.width,
        "transformer-positional-embedding-type": "rotary",
        "rnn-attention-type": "bilinear",
        "rnn-forget-bias": 1,
        "weight-init": "small",
        "no-bucketing": first.decoder != "rnn",  # which takes a step for each token of a batch's longest target
    }


def _optimizer(size: Size, first: Architecture, optimizer: str) -> Values:
    if optimizer not in _TUNED_OPTIMIZERS:
        return {}
    is_measured = first.decoder == "transformer" or size.architectures in (_LOCAL, _EDITING, _INFLECTING, _INSERTING)
    rate = size.learning_rate / (1 if optimizer == "muon" else 4) / (1 if is_measured else 2)
    return {"optimizer": optimizer, "initial-learning-rate": rate, "muon-steps": 3, "adam-beta2": 0.98}

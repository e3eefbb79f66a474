"""`ModelConfig`, the architecture spec: all that determines a model's parameters and arithmetic."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Option, Options, option, options_by_name, parse_values
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.edits import inserted_tokens
from sockeye_lite.model.adapters import AdapterOptions
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Stack, StackConfig
from sockeye_lite.model.probes import UnitSetting


@dataclass(frozen=True)
class DataShape(Options):
    """The sizes and lengths that a model takes from its training data."""

    source_vocab_size: int = option(0, "With the special symbols.", minimum=4)
    target_vocab_size: int = option(0, "With the special symbols.", minimum=4)
    factor_vocab_sizes: tuple[int, ...] = option((), "One per source factor.", minimum=4)
    max_seq_len: tuple[int, int] = option(99, "The longest source and target, without a marker.", minimum=1)
    length_ratio: tuple[float, float] = option(
        (1.0, 0.5), "Mean and deviation of target over source length.", minimum=0
    )
    source_with_eos: bool = option(True, "Whether </s> follows the source. Early Sockeye models have none.")
    only_inserts: bool = option(False, "Each target keeps all of its source, so a transducer must.")
    inserted_ids: tuple[int, ...] = option((), "The only tokens that it then adds. Default: any.", minimum=0)


@dataclass(frozen=True)
class ModelOptions(Options):
    """Model"""

    encoder: str = option("transformer", "The encoder's architecture.", choices=ENCODERS, fixed=True)
    decoder: str = option("transformer", "The decoder's architecture.", choices=DECODERS, fixed=True)
    num_layers: tuple[int, int] = option(6, "Layers of encoder and decoder.", minimum=1, maximum=1000, fixed=True)
    num_embed: tuple[int, int] | None = option(
        None, "Width of the word embeddings. Default: the Transformer's width, or else 512.", minimum=1, fixed=True
    )
    source_factors_num_embed: tuple[int, ...] = option(
        (), "Width of each source factor's embedding.", minimum=1, fixed=True
    )
    source_factors_combine: str = option(
        "concat",
        "How factors join the word's embedding.",
        choices=("concat", "sum"),
        aliases=("-sfc",),
        fixed=True,
        needs="source_factors",
    )
    weight_tying: bool = option(False, "Share the matrices that --weight-tying-type names.", fixed=True)
    weight_tying_type: str = option(
        "trg_softmax",
        "Which of the source embedding, target embedding and output layer are one matrix.",
        choices=("trg_softmax", "src_trg", "src_trg_softmax"),
        needs="weight_tying",
        fixed=True,
    )
    embed_dropout: tuple[float, float] = option(0.0, "Dropout on the embeddings.", minimum=0, below=1)
    copy: bool = option(False, "Let the decoder copy source tokens, unknown ones too (pointer-generator).", fixed=True)
    transducer: bool = option(
        False, "Write the target by editing the source from left to right. For words and their like.", fixed=True
    )
    coverage_loss: float = option(0.0, "Weight of a penalty for attending to a source token twice.", minimum=0)
    guided_alignment_weight: float = option(
        0.1, "Weight of the loss that --guided-alignment adds.", minimum=0, needs="guided_alignment"
    )
    guided: bool = option(False, "Its attention, or its parent's, has learned word alignments.", flag=False)

    # Only imported models need these, so they have no flags.
    output_bias: bool = option(True, "A bias in the output layer.", fixed=True, flag=False)
    zero_start_id: int | None = option(
        None, "The decoder reads this id as zeros, as Marian starts.", minimum=0, fixed=True, flag=False
    )

    @property
    def ties_embeddings(self) -> bool:
        return self.weight_tying and "src_trg" in self.weight_tying_type

    @property
    def ties_output(self) -> bool:
        return self.weight_tying and "softmax" in self.weight_tying_type

    @property
    def stacks(self) -> tuple[type[Stack], type[Stack]]:
        return ENCODERS[self.encoder], DECODERS[self.decoder]


@dataclass(frozen=True)
class ModelConfig:
    """The spec of a model. It holds no paths. Make one with `for_corpus` or `from_values`."""

    data: DataShape
    options: ModelOptions
    encoder_options: Any
    decoder_options: Any
    adapters: AdapterOptions = dataclasses.field(default_factory=AdapterOptions)
    unit_settings: tuple[UnitSetting, ...] = ()  # those of --set-units, which are never stored

    @classmethod
    def for_corpus(cls, corpus: Corpus, **options: Any) -> "ModelConfig":
        """Returns the spec of a model for this corpus. `options` are model flags, such as `num_layers="3:2"`."""
        tokenizers = corpus.tokenizers
        data = DataShape(
            len(tokenizers.source_vocab),
            len(tokenizers.target_vocab),
            tuple(map(len, tokenizers.factor_vocabs)),
            corpus.max_lengths,
            corpus.length_ratio,
        )
        config = cls.from_values({**data.plain(), **options})
        if config.options.transducer:
            inserted = inserted_tokens(corpus)
            data = dataclasses.replace(config.data, only_inserts=inserted is not None, inserted_ids=inserted or ())
            config = dataclasses.replace(config, data=data)
        if corpus.has_links:
            config = config.guided()
        if config.options.ties_embeddings and tokenizers.source_vocab != tokenizers.target_vocab:
            raise InputError("Tied source and target embeddings need data with one vocabulary: use --shared-vocab.")
        return config

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "ModelConfig":
        """Reads the keys of a model folder's `config`. Only the two vocabulary sizes have no default."""
        options = ModelOptions.pick({key.replace("-", "_"): value for key, value in values.items()})
        parsed = parse_values(values, options_by_name([DataShape, AdapterOptions]) | architecture_options())
        encoder, decoder = (stack.options_type.pick(parsed) for stack in options.stacks)
        return cls(DataShape.pick(parsed), options, encoder, decoder, AdapterOptions.pick(parsed))

    @classmethod
    def imported(cls, values: Mapping[str, Any], origin: str) -> "ModelConfig":
        """Does what `from_values` does, for values that come from the file `origin` of another program."""
        try:
            return cls.from_values(values)
        except InputError as error:
            raise InputError(f"{origin} describes no model that can be computed: {error}") from None

    def to_values(self) -> dict[str, Any]:
        groups = [self.data, self.options, self.encoder_options, self.decoder_options]
        if self.adapters.lora_rank:
            groups.append(self.adapters)
        return {name: value for group in groups for name, value in group.plain().items()}

    def guided(self) -> "ModelConfig":
        """Returns the spec for training on word alignments. With a weight of 0, nothing is guided."""
        guided = self.options.guided or self.options.guided_alignment_weight > 0
        return dataclasses.replace(self, options=dataclasses.replace(self.options, guided=guided))

    def without_adapters(self) -> "ModelConfig":
        return dataclasses.replace(self, adapters=AdapterOptions())

    def __post_init__(self) -> None:
        options, factors = self.options, len(self.data.factor_vocab_sizes)
        if len(self.factor_widths) != factors:
            raise InputError(f"--source-factors-num-embed needs one width for each of the {factors} source factors.")
        if options.source_factors_combine == "sum" and options.source_factors_num_embed:
            raise InputError("Summed factors are as wide as the words, so leave out --source-factors-num-embed.")
        if options.transducer and not (options.output_bias and self.data.source_with_eos):
            raise InputError("--transducer cannot be added to this imported model.")
        has_pointer = options.copy and not options.transducer
        if options.coverage_loss and not (has_pointer or DECODERS[options.decoder].taps_alignment):
            raise InputError(f"--coverage-loss needs --copy, since the {options.decoder} decoder shows no attention.")
        if options.guided and not DECODERS[options.decoder].taps_alignment:
            raise InputError(f"--guided-alignment needs attention, and the {options.decoder} decoder shows none.")
        sizes = (self.data.source_vocab_size, self.data.target_vocab_size)
        if options.ties_embeddings and (sizes[0] != sizes[1] or len(set(self.word_widths)) > 1):
            raise InputError("Tied source and target embeddings need one vocabulary and one --num-embed.")
        for number, name in enumerate((options.encoder, options.decoder)):
            needed, width = self._needed_width(number), self.side(number).embedding_width
            if needed not in (None, width, self.word_widths[number]):
                raise InputError(
                    f"The {name} {('encoder', 'decoder')[number]} is {needed} wide, "
                    f"but --num-embed and any source factors give it {width}. Make them equal."
                )

    @property
    def word_widths(self) -> tuple[int, int]:
        return self.options.num_embed or (self._needed_width(0) or 512, self._needed_width(1) or 512)

    @property
    def factor_widths(self) -> tuple[int, ...]:
        if self.options.source_factors_combine == "sum":
            return (self.word_widths[0],) * len(self.data.factor_vocab_sizes)
        return self.options.source_factors_num_embed

    def side(self, number: int) -> StackConfig:
        """Returns the config of the encoder (0) or the decoder (1)."""
        return StackConfig(
            (self.encoder_options, self.decoder_options)[number],
            self.options.num_layers[number],
            self.word_widths[number] + (0 if number else sum(self.options.source_factors_num_embed)),
            self.data.max_seq_len[number] + 1,
            self.options.guided,
        )

    def _needed_width(self, number: int) -> int | None:
        return self.options.stacks[number].embedding_width((self.encoder_options, self.decoder_options)[number], number)


def architecture_groups() -> list[type[Options]]:
    return [ModelOptions, *ENCODERS.options_types(), *DECODERS.options_types()]


def architecture_options() -> dict[str, Option]:
    return options_by_name(architecture_groups())

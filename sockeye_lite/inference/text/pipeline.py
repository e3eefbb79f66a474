"""The pipeline: it splits lines into sentences, has them translated, repairs the results and joins them again."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import regex

from sockeye_lite.core.errors import InputError
from sockeye_lite.inference.confidence import judged_by_parts
from sockeye_lite.inference.hypotheses import Key, Results, Translation, ranked
from sockeye_lite.inference.options import Habits, HandlingOptions, SearchOptions
from sockeye_lite.inference.prompting import TRANSLATION_PROMPT
from sockeye_lite.inference.segments import split_language_tag
from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.text.glossary import Glossary
from sockeye_lite.inference.text.habits import PROMPT, habits_in_use
from sockeye_lite.inference.text.lines import Line, LineReader, read_words
from sockeye_lite.inference.text.sentence import Model, Sentence
from sockeye_lite.inference.text.sentences import is_one_token
from sockeye_lite.tokenization.masking import MASK
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

# Takes sources, their keys, whether attention is wanted, and whether the n-best lists are to hold the whole beam.
Decode = Callable[[Sequence[str], Sequence[Key], bool, bool], Results]

_CONTROL_WORD = regex.compile(r"<[^\s<>]{1,40}>|\[[^\s\[\]]{1,40}\]|__\w{1,40}?__")


class Pipeline:
    def __init__(self, tokenizers: TokenizerSet, options: HandlingOptions, copies: bool = False) -> None:
        """A model that `copies` can write the tokens of a source that its vocabulary lacks."""
        if tokenizers.factors:
            raise InputError("--text-handling changes the source's words, so it cannot be used with source factors.")
        self.habits = habits = habits_in_use(options, tokenizers)
        source = Alphabet(tokenizers.source, drops_accents=habits.text_unit in ("words", "symbols"))
        spells_numbers = tokenizers.source.pretrained or not options.text_unit
        self._model = Model(tokenizers, source, Alphabet(tokenizers.target), habits, copies, spells_numbers)
        self._reader = LineReader(
            self._model,
            options.protect,
            Glossary.read(options.glossary, tokenizers.prompt) if options.glossary else None,
        )

    def passes_on(self, text: str) -> bool:
        """Says whether the model is to get a line as it is, as one that summarises does."""
        return self.habits.text_unit == "texts" and not TRANSLATION_PROMPT.match(text) and not MASK.search(text)

    def translate(
        self,
        texts: Mapping[int, str],
        decode: Decode,
        search: SearchOptions,
        attention: bool,
        recall: Callable[[str], Translation | None] = lambda _: None,
    ) -> Results:
        """Returns the n-best list of each of these lines, which come by their numbers.

        `recall` gives the approved translation of a sentence, if there is one.
        """
        tags, lines = {}, {}
        for number, text in texts.items():
            tags[number], rest = self._split_tag(text)
            lines[number] = (
                read_words(rest, self._model) if self.habits.text_unit == "words" else self._reader.read(rest)
            )
        sentences = {
            (number, part): each for number, line in lines.items() for part, each in enumerate(line.all_sentences())
        }
        approved = {
            each: [known] for (number, _), each in sentences.items() if (known := recall(tags[number] + each.text))
        }
        sentences = {key: each for key, each in sentences.items() if each not in approved}
        outputs: dict[Key, list[Translation]] = {}

        def run(keys: Sequence[Key], attention: bool, whole_beam: bool = False) -> None:
            sources = {key: tags[key[0]] + sentences[key].source for key in keys}
            firsts: dict[object, Key] = {}  # a source that repeats is decoded once, unless each is a draw of its own
            twins = [
                firsts.setdefault(source if search.sample is None else key, key) for key, source in sources.items()
            ]
            if distinct := list(firsts.values()):
                found = decode([sources[key] for key in distinct], distinct, attention, whole_beam)
                outputs.update(zip(distinct, found, strict=True))
                outputs.update({key: outputs[twin] for key, twin in zip(keys, twins, strict=True)})

        for aligned in (False, True):
            run([key for key, each in sentences.items() if aligned == (attention or each.needs_attention)], aligned)
        faulty = [key for key, each in sentences.items() if each.faults(outputs[key][0])]
        for key in faulty:
            sentences[key].simplify(outputs[key][0])
        run(faulty, attention=True, whole_beam=True)

        finished = {each: _finish(each, outputs[key], search) for key, each in sentences.items()}
        finished |= approved
        return [_join(line, finished, search, attention, self.habits) for line in lines.values()]

    def _split_tag(self, line: str) -> tuple[str, str]:
        """Returns what tells the model its task, and so goes before each sentence, and the rest of the line."""
        source = self._model.tokenizers.source
        tag, rest = split_language_tag(line, source)
        if tag:
            return f"{tag} ", rest.lstrip()
        prompt = (PROMPT if "repeat-prompts" in self.habits.text_rules else TRANSLATION_PROMPT).match(line)
        end = prompt.end() if prompt and (source.pretrained or prompt.re is PROMPT) else 0
        while self.habits.text_unit == "sentences" and (
            word := _CONTROL_WORD.match(line, len(line) - len(line[end:].lstrip()))
        ):
            is_token = not self._model.has_seen("lone-tags") and is_one_token(word[0], source)
            if not (is_token or self._model.rewrites(word[0], "lone-tags")) or f"</{word[0][1:]}" in line or end > 200:
                break
            end = word.end()
        rest = line[end:].lstrip() if end and line[end:].strip() else line
        return line[: len(line) - len(rest)], rest


def _finish(sentence: Sentence, outputs: Sequence[Translation], search: SearchOptions) -> list[Translation]:
    """Returns the n-best list of a sentence."""
    best = sentence.choose(outputs)[: search.nbest_size]
    return [dataclasses.replace(output, text=sentence.finish(output)) for output in best]


def _join(
    line: Line,
    finished: Mapping[Sentence, Sequence[Translation]],
    search: SearchOptions,
    attention: bool,
    habits: Habits,
) -> list[Translation]:
    """Returns the n-best list of a line. Its entry n has entry n of each sentence, or the last of a shorter list."""
    translations, lists = [], {each: finished[each] for each in line.all_sentences()}
    for rank in range(max(map(len, lists.values()), default=1)):
        parts = [each[min(rank, len(each) - 1)] for each in lists.values()]
        text = line.render({sentence: part.text for sentence, part in zip(lists, parts, strict=True)})
        tokens = [token for part in parts for token in part.tokens]
        source_tokens = [token for part in parts for token in part.source_tokens]
        nll = sum(part.score * search.penalty(len(part.tokens) + 1) for part in parts)
        score = parts[0].score if len(parts) == 1 else float(nll / search.penalty(len(tokens) + 1))
        weights = np.zeros((len(tokens), len(source_tokens)), np.float32) if attention else None
        row = column = 0
        for part in parts:
            if weights is not None:
                weights[row : row + len(part.tokens), column : column + len(part.source_tokens)] = part.attention
            row, column = row + len(part.tokens), column + len(part.source_tokens)
        whole = Translation(text, score, tokens, source_tokens, weights, unreadable=tuple(line.unreadable))
        translations.append(judged_by_parts(whole, parts, habits))
    return ranked(translations, search)

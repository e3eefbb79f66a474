"""Translates the lines on standard input with the model in this folder: python translate.py < input > output

It needs onnxruntime and numpy. It also needs sentencepiece if the folder has a source.model, and tokenizers if it has
a source.json. From Python, call `Translator(folder).translate(line)`.
"""

import itertools
import json
import re
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

WORD_START = "\u2581"
FEATURE_TAG = re.compile(r"(?<!\S)<([^\s<>]+)>(?!\S)")

Token = tuple[str, ...]  # with its source factors, if the model has any
Arrays = dict[str, np.ndarray]


class Hypothesis(NamedTuple):
    cost: float  # -ln p, which is divided by the length penalty once it has finished
    ids: list[int]  # from the start token on
    parent: int | None  # its row in the decoder's state, or None once it has finished


class Translator:
    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        settings = json.loads((folder / "translation.json").read_bytes())
        self.search, self.source, self.target = (
            SimpleNamespace(**settings[key]) for key in ("search", "source", "target")
        )
        is_imported = hasattr(self.source, "graph_ids")
        self.graphs = OptimumGraphs(folder, self.source, self.target) if is_imported else Graphs(folder)
        self.splitter = Splitter(folder, self.source)

    def translate(self, line: str) -> str:
        """A line that is longer than any in training is translated in parts."""
        prefix, tokens = self.splitter(line)
        room, parts = self.source.longest - len(prefix), []
        while tokens:
            cut = len(tokens) if len(tokens) <= room else max(range(room, 0, -1), key=lambda at: merit(tokens, at))
            part, tokens = prefix + tokens[:cut], tokens[cut:]
            start, added = self.encode(part)
            parts.append(self.spell(self.search_with_room(start, len(part)), added, part))
        marks_words = self.target.tokenizer not in ("pretrained-bytes", "pretrained-byte-bpe")
        return self.text_of((b"" if marks_words else b" ").join(parts))

    def encode(self, tokens: list[Token]) -> tuple[Arrays, list[str]]:
        """Returns the encoder's outputs, and the tokens that a model which copies adds to its vocabulary."""
        source, target = self.source, self.target
        columns = list(zip(source.vocabularies, source.unknown_ids, strict=True))
        rows = [[ids.get(each, unk) for each, (ids, unk) in zip(token, columns, strict=True)] for token in tokens]
        features = sum(row[0] in source.feature_ids for row in rows)
        rows = source.before + rows + source.after
        copy_ids = [target.copy_ids[row[0]] if target.copy_ids else 0 for row in rows]
        added: dict[str, int] = {}
        for place, (token, *_) in enumerate(tokens[features:], len(source.before) + features):
            if target.vocabulary and copy_ids[place] == target.unknown_id:
                known = target.vocabulary.get(token)
                copy_ids[place] = added.setdefault(token, len(target.pieces) + len(added)) if known is None else known
        return self.graphs.start(rows, features, copy_ids), list(added)

    def search_with_room(self, start: Arrays, length: int) -> list[int]:
        """Searches again with more room if the limit for a source of this `length` binds, unless that one does too."""
        limit, wider, ending = self.search.limits[length], self.search.wider_limits[length], self.search.eos_at_limit
        if not self.search.widens_limit:
            return self.beam_search(start, limit, ending)
        output = self.beam_search(start, limit, "forced" if ending == "scored" else ending)
        if len(output) >= limit:
            output = self.beam_search(start, wider, ending)
        return output if len(output) < wider else self.beam_search(start, limit, ending)

    def spell(self, ids: list[int], added: list[str], source: list[Token]) -> bytes:
        """Returns the bytes of an output's ids. Any features among them go to the end."""
        target, spelled, features = self.target, b"", b""
        hidden = () if any(token.startswith("<extra_id_") for token, *_ in source) else target.sentinel_ids
        for number in ids[len(self.search.forced_tokens) :]:
            if number >= len(target.pieces):
                token = added[number - len(target.pieces)]
                spelled += (f" {token} " if target.tokenizer == "words" else token.replace(WORD_START, " ")).encode()
            elif number in target.feature_ids:
                features += b" " + target.pieces[number].encode("latin-1")
            elif number not in hidden:
                spelled += target.pieces[number].encode("latin-1")
        return spelled + features

    def text_of(self, spelled: bytes) -> str:
        kind = self.target.tokenizer
        text = spelled.decode(errors="ignore" if kind == "pretrained-bytes" else "replace")
        if not kind.startswith("pretrained"):
            text = in_form("NFC", text, self.target.turned_marks) if kind in ("letters", "decomposed") else text
            return single_spaced(text, self.target.kept_spaces)
        text = {"pretrained-json": text.removeprefix(" "), "pretrained-sentencepiece": text.strip()}.get(kind, text)
        return re.sub("\r\n|[\r\n]", " ", text)

    def penalty(self, length: int) -> float:
        alpha, beta = self.search.length_penalty_alpha, self.search.length_penalty_beta
        return float(((beta + length) / (beta + 1)) ** alpha)

    def beam_search(self, start: Arrays, limit: int, ending: str) -> list[int]:
        """Returns at most `limit` ids. `ending` says whether </s> is scored there, forced at no cost, or none."""
        search, arrays, last_step = self.search, start, limit + (ending != "none")
        size, sets_aside = search.beam_size, search.beam_rule == "transformers" and search.beam_size > 1
        active, finished = [Hypothesis(0, [search.start_id], 0)], list[Hypothesis]()
        for step in range(1, last_step + 1):
            last_ids, parents = [each.ids[-1] for each in active], [each.parent for each in active]
            logits, arrays = self.graphs.step(arrays, last_ids, parents, step - 1)
            candidates = [] if sets_aside else list(finished)  # under Sockeye's rule they compete for the beam
            for row, (cost, ids, _) in enumerate(active):
                scores = self.scores(logits[row], ids, ending if step > limit else None)
                best = np.argpartition(-scores, min(size, len(scores) - 1))[: size + 1].tolist()
                candidates += [Hypothesis(cost - float(scores[n]), [*ids, n], row) for n in best if scores[n] > -np.inf]
            active, finished = [], finished if sets_aside else []
            for rank, (cost, ids, parent) in enumerate(sorted(candidates)[: None if sets_aside else size]):
                if parent is None:
                    finished.append(Hypothesis(cost, ids, None))
                elif ids[-1] != search.end_id and step < last_step:
                    active.append(Hypothesis(cost, ids, parent))
                elif rank < size:
                    finished.append(Hypothesis(cost / self.penalty(step), ids, None))
            active, finished = active[:size], sorted(finished)[:size]
            if not active or self.is_decided(active[0].cost, finished, step, last_step, sets_aside):
                break
        return list(itertools.takewhile(lambda each: each != search.end_id, finished[0].ids[1:]))

    def is_decided(self, cost: float, finished: list[Hypothesis], step: int, last_step: int, sets_aside: bool) -> bool:
        """Says whether the search ends, although a hypothesis with this `cost` could go on."""
        stopping, largest = self.search.early_stopping, max(self.penalty(step), self.penalty(last_step))
        if not sets_aside:
            return bool(finished) and cost / largest > finished[0].cost
        if len(finished) < self.search.beam_size:
            return False
        return (
            stopping == "true" or cost / (largest if stopping == "never" else self.penalty(step)) >= finished[-1].cost
        )

    def scores(self, logits: np.ndarray, ids: list[int], ending: str | None) -> np.ndarray:
        """Returns the log-probability of each token after `ids`, with all bans. An `ending` leaves only </s>."""
        search, length = self.search, len(ids) - 1
        if ending or length < len(search.forced_tokens):
            token = search.end_id if ending else search.forced_tokens[length]
            only = np.full(len(logits), -np.inf)
            only[token] = log_softmax(logits)[token] if ending == "scored" else 0
            return only
        scores = log_softmax(logits) if search.beam_size > 1 else logits
        held, factor = ids[not search.has_start_token :], search.repetition_penalty
        scores[held] = np.where(scores[held] < 0, scores[held] * factor, scores[held] / factor)
        scores = scores if search.beam_size > 1 else log_softmax(scores)
        size = search.no_repeat_ngram_size
        ngrams = [ids[first : first + size] for first in range(len(ids) - size + 1)] if size else []
        banned = [each[-1] for each in ngrams + search.bad_words_ids if ids[len(ids) + 1 - len(each) :] == each[:-1]]
        banned += search.suppress_tokens + [search.end_id] * (length < search.min_output_length)
        scores[banned + search.begin_suppress_tokens * (length == len(search.forced_tokens))] = -np.inf
        scores = log_softmax(scores) if search.renormalize_logits else scores
        scores[search.never_generated] = -np.inf
        return scores


class Graphs:
    def __init__(self, folder: Path) -> None:
        self.encoder, self.decoder = session_of(folder / "encoder.onnx"), session_of(folder / "decoder.onnx")

    def start(self, rows: list[list[int]], features: int, copy_ids: list[int]) -> Arrays:
        return run(self.encoder, source_ids=rows, features=features, copy_ids=copy_ids)

    def step(self, arrays: Arrays, last_ids: list[int], parents: Any, position: int) -> tuple[np.ndarray, Arrays]:
        """Returns the logits (hypotheses, vocabulary), and the arrays for the next step."""
        results = run(self.decoder, last_ids=last_ids, parents=parents, position=position, **arrays)
        return results.pop("logits"), arrays | {name.removeprefix("next_"): each for name, each in results.items()}


class OptimumGraphs:
    """The same for an imported model, whose graphs have optimum's layout and transformers' ids."""

    def __init__(self, folder: Path, source: SimpleNamespace, target: SimpleNamespace) -> None:
        self.encoder = session_of(folder / "onnx/encoder_model.onnx")
        self.decoder = session_of(folder / "onnx/decoder_model_merged.onnx")
        self.source_ids, self.target_ids = np.array(source.graph_ids), np.array(target.graph_ids)

    def start(self, rows: list[list[int]], *_: object) -> Arrays:
        ids, mask = self.source_ids[np.array(rows).T], np.ones((1, len(rows)))
        states = run(self.encoder, input_ids=ids, attention_mask=mask)["last_hidden_state"]
        caches = (each for each in self.decoder.get_inputs() if each.name.startswith("past_key_values"))
        empty = {each.name: np.zeros((1, each.shape[1], 0, each.shape[3])) for each in caches}
        return {"encoder_hidden_states": states, "encoder_attention_mask": mask, **empty}

    def step(self, arrays: Arrays, last_ids: list[int], parents: Any, position: int) -> tuple[np.ndarray, Arrays]:
        arrays = {name: each[parents] for name, each in arrays.items()}
        results = run(self.decoder, input_ids=self.target_ids[last_ids, None], use_cache_branch=[position], **arrays)
        logits = results.pop("logits")[:, 0].take(self.target_ids, axis=1)
        return logits, arrays | {name.replace("present", "past_key_values"): each for name, each in results.items()}


class Splitter:
    """Splits a line into tokens, as the model's training did."""

    def __init__(self, folder: Path, source: SimpleNamespace) -> None:
        self.source = source
        self.library: Any = None
        self.pieces: dict[int, str] = {}  # of a source.json
        if (folder / "source.model").exists():
            import sentencepiece

            self.library = sentencepiece.SentencePieceProcessor(model_proto=(folder / "source.model").read_bytes())
        elif (folder / "source.json").exists():
            import tokenizers

            loaded: Any = tokenizers.Tokenizer.from_file(str(folder / "source.json"))
            self.library = loaded.compile() if hasattr(loaded, "compile") else loaded  # from version 1.0 on
            self.pieces = {
                number: piece.removesuffix(" (control)") for piece, number in self.library.get_vocab().items()
            }

    def __call__(self, line: str) -> tuple[list[Token], list[Token]]:
        """Returns the tokens of the language tag and the prefix, and those of the text."""
        source, factors = self.source, len(self.source.vocabularies) - 1
        line = unicodedata.normalize("NFC", line.replace("\ufeff", "")) if source.normalizes else line
        if factors:
            words = [tuple(word.rsplit("|", factors)) for word in line.split()]
            if any(len(word) <= factors for word in words):
                raise ValueError(f"Write each word as word{'|factor' * factors}.")
            return [], words
        if source.column and not source.feature_ids and line.count("\t") >= max(1, source.column - 1):
            line = line.split("\t")[source.column - 1]
        own = next((tag for tag in source.tags if line.startswith(tag + " ")), "")
        tag, text = own or source.tag, line[len(own) + bool(own) :]
        if not text.strip():
            return [], []
        if len(source.tags) > 1 and not tag:
            raise ValueError(f"Begin the line with one of the tags {', '.join(source.tags)}.")
        text = " ".join(filter(None, (tag, source.prefix, text)))
        if source.tokenizer.startswith("pretrained"):
            tokens, skipped = [tag] * bool(tag) + self.pretrained(text[len(tag) :]), int(bool(tag))
        else:
            tokens, skipped = self.own(text), len(self.own(tag)) if tag else 0
        skipped += source.prefix_length
        return [(each,) for each in tokens[:skipped]], [(each,) for each in tokens[skipped:]]

    def own(self, text: str) -> list[str]:
        source = self.source
        if source.tokenizer == "words":
            return text.split()
        if source.tokenizer == "decomposed":
            return list("".join(WORD_START + word for word in unicodedata.normalize("NFD", text).split()))
        if source.tokenizer == "sentencepiece":
            pieces = self.library.encode(single_spaced(text, source.kept_spaces), out_type=str)
            return [source.stand_ins.get(piece, piece) for piece in pieces]
        features, text = " ".join(FEATURE_TAG.findall(text)), FEATURE_TAG.sub("", text)
        if source.has_features and not features:
            *cells, features = text.split("\t") if "\t" in text else text.rsplit(maxsplit=1)
            text = cells[(source.column or 1) - 1 if cells[1:] else 0] if cells else ""
        tags = {f"<{each}>" for each in re.findall(r"(?:\([^()]*\)|[^\s;|,])+", features)} & source.vocabularies[
            0
        ].keys()
        if source.has_features and not (tags and text.strip()):
            raise ValueError("Give the word, and then its features, as in: walk V;PST")
        letters = in_form("NFD", WORD_START.join(text.split()), source.turned_marks)
        return sorted(tags) + re.findall(f"{WORD_START}@@|.", letters)

    def pretrained(self, text: str) -> list[str]:
        source, tokens = self.source, list[str]()
        if self.pieces:
            pieces = [self.pieces[each] for each in self.library.encode(text, add_special_tokens=False).ids]
            for are_bytes, group in itertools.groupby(pieces, lambda each: source.spells_unknown and is_byte(each)):
                some = list(group)
                tokens += bytes(int(each[3:5], 16) for each in some).decode() if are_bytes else some
            return tokens
        text = text.translate({ord(old[0]): new for old, new in source.replacements.items() if old})
        if source.blanks_controls:
            text = "".join(" " if unicodedata.category(each)[0] == "C" else each for each in text)
        added = "|".join(map(re.escape, sorted(source.added_tokens, key=len, reverse=True))) or "(?!)"
        for number, part in enumerate(re.split(f"({added})", text)):
            if number % 2 or not self.library:
                tokens += [part] if number % 2 else part.encode().decode("latin-1")
                continue
            for piece in self.library.encode(part, out_type=str):
                is_unknown = self.library.piece_to_id(piece) == self.library.unk_id()
                tokens += piece if source.splits_unknown and is_unknown else [piece]
        return tokens


def session_of(path: Path) -> Any:
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])


def run(session: Any, **inputs: Any) -> Arrays:
    types = {"tensor(int64)": "i8", "tensor(float)": "f4", "tensor(bool)": "?"}
    feed = {each.name: np.asarray(inputs[each.name], types[each.type]) for each in session.get_inputs()}
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def merit(tokens: list[Token], cut: int) -> int:
    """A long line is best cut after a sentence, or else between words."""
    between_words = tokens[cut][0].startswith((WORD_START, " ", "\u0120"))
    return 2 if tokens[cut - 1][0].endswith(("\u3002", *".!?" * between_words)) else between_words


def is_byte(piece: str) -> bool:
    return bool(re.fullmatch("<0x[0-9A-F]{2}>", piece))


def single_spaced(text: str, kept: str) -> str:
    return re.sub(f"[^\\S{kept}]+", " ", text.strip())


def in_form(form: Any, text: str, turned_marks: list[str]) -> str:
    text = unicodedata.normalize(form, text)
    for pair in turned_marks:  # which the training text wrote against Unicode's order
        text = text.replace(pair[::-1], pair)
    return text


def main() -> None:
    translator = Translator(Path(__file__).parent)
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            output = translator.translate(line.decode("utf-8-sig").rstrip("\r\n"))
        except ValueError as error:
            sys.exit(f"Line {number}: {error}")
        sys.stdout.buffer.write(output.encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

"""The other programs' side of the tests. It runs in their environment, and answers calls that come as lines of JSON."""

import json
import re
import subprocess
import sys
import traceback
import zipfile
from pathlib import Path


def nll(model, batch, rows=None):
    """Returns -ln p of a pair's target. Only so many `rows` of the output layer take part."""
    import torch

    with torch.no_grad():
        logits = model(**batch).logits[0, :, :rows]
    return torch.nn.functional.cross_entropy(logits, batch["labels"][0], reduction="sum").item()


def generate(model, tokenizer, sources, beams, longest):
    forces_eos = model.generation_config.forced_eos_token_id is not None
    limit, outputs = {"max_new_tokens": longest + forces_eos} if longest else {}, []
    for start in range(0, len(sources), 25):
        batch = tokenizer(sources[start : start + 25], padding=True, return_tensors="pt")
        outputs += tokenizer.batch_decode(model.generate(**batch, num_beams=beams, **limit), skip_special_tokens=True)
    return outputs


def run_published(folder, lines, pairs, prefix, beams, longest, rows):
    """Returns transformers' ids of some lines, its scores of some pairs, and its outputs for each beam size."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
    batches = [tokenizer(prefix + source, text_target=target, return_tensors="pt") for source, target in pairs]
    outputs = [generate(model, tokenizer, [prefix + source for source, _ in pairs], each, longest) for each in beams]
    return tokenizer(lines, add_special_tokens=False).input_ids, [nll(model, each, rows) for each in batches], outputs


def load_whole(folder, **settings):
    import transformers

    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True, **settings)
    assert not any(report.values()), report
    return model


def scores_and_ids(model, tokenizer, pairs, prefix, rows=None):
    batches = [tokenizer(prefix + source, text_target=target, return_tensors="pt") for source, target in pairs]
    ids = [[batch[key][0].tolist() for key in ("input_ids", "labels")] for batch in batches]
    return {"scores": [nll(model, batch, rows) for batch in batches], "ids": ids}


def run_transformers(folder, pairs, longest, **_):
    """The export must bring its prefix and its precision itself."""
    import transformers

    model, tokenizer = load_whole(folder), transformers.AutoTokenizer.from_pretrained(folder)
    prefix = getattr(model.config, "prefix", None) or ""
    outputs = [generate(model, tokenizer, [prefix + source], 1, longest)[0] for source, _ in pairs]
    return {**scores_and_ids(model, tokenizer, pairs, prefix), "outputs": outputs}


def run_peft(folder, pairs, prefix, rows, **_):
    """The base may have more than our `rows`, with Marian's start still in its softmax."""
    import peft
    import torch
    import transformers

    base = json.loads(Path(folder, "adapter_config.json").read_bytes())["base_model_name_or_path"]
    has_tokenizer = Path(folder, "tokenizer_config.json").exists()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder if has_tokenizer else base)
    model = peft.PeftModel.from_pretrained(load_whole(base, dtype=torch.float32), folder)
    return scores_and_ids(model, tokenizer, pairs, prefix, rows)


def pieces_of(folder, name, text):
    import sentencepiece

    path = Path(folder, name)
    return sentencepiece.SentencePieceProcessor(str(path)).encode(text, out_type=str) if path.exists() else text.split()


def imported_tokens(folder, pairs):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # Marian's tokenizer with two vocabularies turns ids into tokens only for the target.
    names = {number: token for token, number in tokenizer.get_vocab().items()}
    for source, target in pairs:
        batch = tokenizer(source, text_target=target)
        source = [names.get(each) or tokenizer.convert_ids_to_tokens(each) for each in batch["input_ids"]]
        target = tokenizer.convert_ids_to_tokens(batch["labels"])
        yield source, target[:-1] if target[-1] == "</s>" else target[-1:] + target[:-2]  # mBART starts from its code


def own_tokens(folder, pairs):
    for source, target in pairs:
        yield pieces_of(folder, "subwords.src.model", source), pieces_of(folder, "subwords.trg.model", target)


def run_ctranslate2(folder, pairs, prefix, has_tokenizer, **_):
    import ctranslate2

    translator = ctranslate2.Translator(folder, intra_threads=1)
    tokens = (imported_tokens if has_tokenizer else own_tokens)(folder, [(prefix + one, other) for one, other in pairs])
    return {"scores": [-sum(translator.score_batch([source], [target])[0].log_probs) for source, target in tokens]}


def translate_with_ctranslate2(folder, lines, longest):
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(f"{folder}/subwords.src.model").encode(lines, out_type=str)
    search = {"beam_size": 1, "max_batch_size": 32, "max_decoding_length": longest}
    results = ctranslate2.Translator(folder, intra_threads=1).translate_batch(pieces, **search)
    return [" ".join("".join(each.hypotheses[0]).replace("\u2581", " ").split()) for each in results]


def run_marian(folder, pairs, prefix, **_):
    import yaml

    (archive,) = Path(folder).glob("*.zip")
    zipfile.ZipFile(archive).extractall(folder)
    for name, lines in {"source": [prefix + one for one, _ in pairs], "target": [other for _, other in pairs]}.items():
        tagged = [re.match(r"(>>\w+<< )?(.*)", line).groups("") for line in lines]
        split = [tag + " ".join(pieces_of(folder, f"{name}.spm", text)) + "\n" for tag, text in tagged]
        Path(folder, name).write_text("".join(split), encoding="utf-8")

    def marian(*flags):
        command = [sys.executable, "-m", "pymarian", *flags, "--cpu-threads", "1", "--quiet", "-w", "64"]
        return subprocess.check_output(command, cwd=folder, stdin=subprocess.DEVNULL, text=True, timeout=600)

    decoded = marian("decode", "-c", "decoder.yml", "-i", "source", "--alignment", "hard")  # as OPUS-CAT does
    assert len(decoded.splitlines()) == len(pairs)
    vocabs = yaml.safe_load(Path(folder, "decoder.yml").read_bytes())["vocabs"]
    scores = marian("score", "-m", "model.npz", "-v", *vocabs, "-t", "source", "target").split()
    return {"scores": [-float(score) for score in scores]}


if __name__ == "__main__":
    for function, arguments in map(json.loads, sys.stdin):
        try:
            answer = [None, globals()[function](**arguments)]
        except Exception:
            answer = [traceback.format_exc(), None]
        print("\nanswer", json.dumps(answer), flush=True)  # a progress bar may have left a line open

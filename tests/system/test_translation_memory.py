"""Approved pairs come back, near ones guide the search, and a correction holds at once."""

import json
import re
import shutil
import subprocess

import polib
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from libretranslatepy import LibreTranslateAPI
from rapidfuzz import fuzz, process

import sockeye_lite
from sockeye_lite.inference import Translator
from sockeye_lite.inference.memory.index import Index
from tests.corpus_files import WRITERS
from tests.pretrained import FOLDER
from tests.serving import PAIR, Client, serving
from tests.toy import call, command_line, refusal, reversal_pairs, write_lines

HEADER = 'msgid ""\nmsgstr "Language: de\\nPlural-Forms: nplurals=2; plural=(n != 1);\\n"\n'


@pytest.fixture
def model(reverser):
    return sockeye_lite.load(reverser, threads=1)


@pytest.mark.parametrize("name", WRITERS)
def test_any_corpus_format_is_a_memory_and_a_later_pair_wins(reverser, tmp_path, name):
    content = WRITERS[name]([("a b c", "Erst"), ("d e", "Zwei"), ("a b c", "Dann")])
    (first := tmp_path / "first").write_bytes(content if isinstance(content, bytes) else content.encode())
    flags = ["--memory", first, write_lines(tmp_path / "later.tsv", ["d e\tZuletzt"]), "--output-type", "json"]
    flags += ["--source-lang", "en", "--target-lang", "de", "-i", write_lines(tmp_path / "in", ["a b c", "d e", "j i"])]
    results = map(json.loads, call("translate", "-m", reverser, *flags).stdout.splitlines())
    assert [(each["translation"], each["origin"], each["match"]) for each in results] == [
        ("Dann", "memory", 1),
        ("Zuletzt", "memory", 1),
        ("i j", "model", None),
    ]


@pytest.mark.parametrize(
    ("source", "target", "asked", "expected"),
    [
        ("&Open file", "Datei ö&ffnen", "Open file", "Datei öffnen"),
        ("&Open file", "Datei ö&ffnen", "Open _file", "Datei ö_ffnen"),
        ("&Open", "開く(&O)", "Open", "開く"),
        ("Open file", "Datei öffnen", "&Open file", "&Datei öffnen"),
        ("Copy %s to %d", "%s nach %d kopieren", "Copy {name} to {0}", "{name} nach {0} kopieren"),
        ("%1 of %2", "Von %2: %1", "{a} of {b}", "Von {b}: {a}"),
        ("A <b>dog</b>", "Ein <b>Hund</b>", "A <i>dog</i>", "Ein <i>Hund</i>"),
        ("Caf\u00e9  au lait", "Milchkaffee", " Cafe\u0301 au lait", " Milchkaffee"),
        ("One.\nTwo.", "Eins.\nZwei.", "One.\nTwo.", "Eins.\nZwei."),
        ("One.\nTwo.", "Eins.\nZwei.", "One. Two.", "Eins. Zwei."),
        ("%1 of %2", "Von %2: %1", "%s of %d", None),  # these cannot change places
        ("walk <PST>", "walked", "walk <PRS>", None),
        ("3 files", "3 Dateien", "4 files", None),
        ("max_len", "Länge", "maxlen", None),
        ("Open", "Öffnen", "open", None),
    ],
)
def test_placeholders_and_marks_are_carried_over_and_nothing_else_is(model, source, target, asked, expected):
    model.learn(source, target)
    assert model.translator.memory.exact(asked) == expected
    assert expected is None or model.translate(asked) == expected


@given(
    st.text(min_size=1).filter(lambda text: text.strip() and "\ufeff" not in text),
    st.text("ab &%<", min_size=1).filter(str.strip),
)
def test_whatever_is_learned_comes_back(reverser, source, target):
    model = sockeye_lite.load(reverser, threads=1)
    model.learn(source, target)
    assert model.translate(source) == target


def test_a_sentence_of_a_paragraph_is_recalled():
    model = sockeye_lite.load(FOLDER / "t5", threads=1, text_handling=True, max_output_length=3)
    model.learn("A dog runs.", "Ein Hund rennt.")
    (best,) = model.translator.translate_nbest(["A dog runs. Nobody knows why."])[0]
    assert best.text.startswith("Ein Hund rennt.") and best.origin == "guided" and best.confidence is None


def test_a_memory_in_another_language_is_refused(reverser, tmp_path):
    memory = write_lines(tmp_path / "fr.tsv", ["en\tfr", "a\tun"])
    result = call("translate", "-m", reverser, "--target-lang", "de", "--memory", memory, "-i", memory)
    assert "this memory is en to fr" in refusal(result)


@pytest.mark.parametrize("family", ["t5", "bart", "nllb"])
@pytest.mark.parametrize("beam_size", [1, 3])
def test_a_near_match_guides_both_engines_alike_and_a_far_one_changes_nothing(family, beam_size):
    languages = {"source_lang": "eng_Latn", "target_lang": "deu_Latn"} if family == "nllb" else {}
    options = {"threads": 1, "text_handling": False, "beam_size": beam_size, "max_output_length": 12, **languages}
    lines, results = ["the dog runs in the park", "zzz"], []
    for kernels in ("native", "reference"):
        translator = Translator.load(FOLDER / family, kernels=kernels, **options)
        before = translator.translate(lines)
        translator.learn("the dog runs in the parks", "ein hund ein park")
        translator.learn("the dog runs in a park", "ein hund rennt")
        results.append([best for (best,) in translator.translate_nbest(lines)])
        near, far = results[-1]
        assert near.text != before[0] and far.text == before[1]
        assert (near.origin, near.match, far.origin) == ("guided", 0.98, "model")
    assert [each.tokens for each in results[0]] == [each.tokens for each in results[1]]
    assert [each.score for each in results[0]] == pytest.approx([each.score for each in results[1]], abs=1e-3)


def test_a_near_match_teaches_what_the_model_would_not_say_and_leaves_the_rest_to_it(reverser, tmp_path):
    shutil.copytree(reverser, tmp_path / "model")
    config = yaml.safe_load((tmp_path / "model" / "config").read_text())
    config["decoding"]["text_unit"] = "sentences"  # words get only exact matches
    (tmp_path / "model" / "config").write_text(yaml.safe_dump(config))
    model = sockeye_lite.load(tmp_path / "model", threads=1, text_handling=False)
    model.learn("a b c d e f", "f e d j b a")
    assert model.translate("h b c d e f") == "f e d j b h"


def test_the_index_finds_what_comparing_with_each_text_does():
    words = [line.replace(" ", "") for line in reversal_pairs(60, 1)[0]]
    texts = list({" ".join(words[(n * step + n // 60) % 60] for step in (1, 7, 11, 13, 29)) for n in range(3000)})
    index = Index()
    index.add([*texts, "京都の寺は古い"])
    for text in texts[:50]:
        asked = text.rpartition(" ")[0] + " new"
        assert max(each.similarity for each in index.nearest(asked, 8, 0.3)) == pytest.approx(
            process.extractOne(asked, texts, scorer=fuzz.ratio)[1] / 100
        )
    assert index.nearest("京都の寺は新しい", 1, 0.35)[0][0] == "京都の寺は古い" and not index.nearest('" OR *', 1, 0.5)


def catalogue(path, *entries):
    return write_lines(path, [HEADER, *(each + "\n" for each in entries)])


def test_a_catalogue_gets_the_entries_with_its_contexts_and_plurals(reverser, tmp_path):
    keys = [
        'msgctxt "verb"\nmsgid "a b"',
        'msgctxt "noun"\nmsgid "a b"',
        'msgid "c d\\n"',
        'msgid "e"\nmsgid_plural "e e"',
    ]
    known = [
        f"{key}\n{text}"
        for key, text in zip(
            keys,
            ['msgstr "tun"', 'msgstr "Ding"', 'msgstr "Zeile\\nZwei\\n"', 'msgstr[0] "eins"\nmsgstr[1] "viele"'],
            strict=True,
        )
    ]
    memory = catalogue(tmp_path / "memory.po", *known, '#, fuzzy\nmsgid "f g"\nmsgstr "ungelesen"')
    empty = [re.sub(r'(msgstr\S*) ".*"', r'\1 ""', each) for each in known]
    source = catalogue(tmp_path / "new.po", *empty, 'msgctxt "other"\nmsgid "a b"\nmsgstr ""', 'msgid "f g"\nmsgstr ""')
    assert call("translate", "-m", reverser, "--memory", memory, "-i", source, "-o", tmp_path / "de.po").returncode == 0
    entries = polib.pofile(tmp_path / "de.po")
    assert [each.msgstr or each.msgstr_plural for each in entries] == [
        "tun",
        "Ding",
        "Zeile\nZwei\n",
        {0: "eins", 1: "viele"},
        "b a",
        "g f",
    ]
    assert [each.tcomment.split(",")[0] for each in entries] == ["Origin: memory"] * 4 + ["Origin: model"] * 2


def test_doubtful_entries_are_marked_and_only_a_person_makes_them_approved(reverser, tmp_path):
    def remembered(path):
        memory = sockeye_lite.load(reverser, memory=path, threads=1).translator.memory
        return memory.exact("a b c")

    source = catalogue(tmp_path / "new.po", 'msgid "z"\nmsgstr "Z"', '#: a.c:1\n#, c-format\nmsgid "a b c"\nmsgstr ""')
    for name, level in (("sure.po", 0), ("doubtful.po", 1)):
        call("translate", "-m", reverser, "-i", source, "-o", tmp_path / name, "--review-below", level)
        assert polib.pofile(tmp_path / name)[1].flags == ["fuzzy"] * level + ["c-format"] and not remembered(
            tmp_path / name
        )
    (tmp_path / "read.po").write_text((tmp_path / "doubtful.po").read_text().replace("fuzzy, ", ""))
    assert remembered(tmp_path / "read.po") == "c b a"


@pytest.mark.parametrize("version", ["xliff-1", "xliff-2"])
def test_xliff_says_where_each_target_came_from(reverser, tmp_path, version):
    source = write_lines(tmp_path / "new.xlf", [WRITERS[version]([("a b", ""), ("c d e", ""), ("z", "Z")])])
    memory = write_lines(tmp_path / "memory.tsv", ["a b\tR&D"])
    call("translate", "-m", reverser, "--memory", memory, "-i", source, "-o", tmp_path / "de.xlf", "--review-below", 1)
    text = (tmp_path / "de.xlf").read_text()
    first, second = re.findall(r'<note \w+="sockeye-lite">(.*?)</note>', text)
    assert first == "Origin: memory, match 100%, confidence 1.00" and ">R&amp;D<" in text
    assert re.fullmatch(r"Origin: model, confidence \S+, doubtful", second)
    assert text.count('state="initial"') == (version == "xliff-2")
    assert not sockeye_lite.load(reverser, memory=tmp_path / "de.xlf").translator.memory.exact("c d e")


def suggest(client, **values):
    body = json.dumps(PAIR | {"api_key": "key"} | values)
    return client.request("POST", "/suggest", body, {"Content-Type": "application/json"})


@pytest.fixture
def flags(reverser, tmp_path):
    keys = write_lines(tmp_path / "keys", ["key"])
    return ["-m", reverser, "--api-key-file", keys, "--suggestions", tmp_path / "suggestions.jsonl"]


def test_a_suggestion_holds_at_once_and_after_a_kill(flags, reverser):
    command = command_line("serve", *flags, "--port", 0, "--threads", 1)
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = Client(
                int(next(filter(None, (re.search(r"Listening on .*:(\d+)", line) for line in server.stderr)))[1])
            )
            assert (
                suggest(client, q="a b", s="Erst")
                == suggest(client, q="a\nb c", s="Zwei\nZeilen")
                == (200, {"success": True})
            )
            assert suggest(client, q="a b", s="=Dann")[0] == 200
            answer = client.post(q=["a b", "c d"], api_key="key", whole=True)[1]
            assert 0.5 < answer["confidence"][1] < answer["confidence"][0] == 1
            assert (answer["translatedText"], answer["origin"], answer["match"]) == (
                ["=Dann", "d c"],
                ["memory", "model"],
                [1, None],
            )
        finally:
            server.kill()
    with flags[-1].open("a") as file:
        file.write('{"source": "c d", "targ')  # as a power cut may leave it
    with serving(*flags) as client:
        assert suggest(client, q="e", s="E")[0] == 200
        assert LibreTranslateAPI(client.url, "key").translate("a\nb c", "en", "de") == "Zwei\nZeilen"
    assert sockeye_lite.load(reverser, memory=flags[-1]).translate(["a b", "c d", "e"]) == ["=Dann", "d c", "E"]
    assert flags[-1].stat().st_mode & 0o077 == 0


def test_suggestions_need_the_flag_and_the_key(flags, reverser, tmp_path, monkeypatch):
    assert "need a key" in refusal(call("serve", *flags[:2], *flags[4:], "--port", 0))
    with serving(*flags[:4]) as client:
        assert suggest(client, q="a", s="b")[0] == 403
    with serving(*flags) as client:
        wrong = [{"api_key": "other"}, {"s": " "}, {"s": None}, {"q": ["a"]}, {"s": "\ud800"}, {"s": "a" * 10_001}]
        assert [suggest(client, **{"q": "a b", "s": "x"} | each)[0] for each in wrong] == [403, 400, 400, 400, 400, 413]
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
            assert suggest(client, q="a b", s="x")[0] == 500
        assert client.translate("a b", api_key="key") == "b a" and flags[-1].read_text() == ""
    table = write_lines(tmp_path / "mine.tsv", ["a\tb"])
    assert "no JSON object" in refusal(call("serve", *flags[:5], table, "--port", 0)) and table.read_text() == "a\tb\n"

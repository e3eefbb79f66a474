"""sockeye-lite-serve as its clients see it: LibreTranslate's API."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from urllib.error import HTTPError
from urllib.parse import urlencode

import pytest
import requests
from libretranslatepy import LibreTranslateAPI
from prometheus_client.parser import text_string_to_metric_families

from sockeye_lite.cli import serve, translate
from sockeye_lite.core.options import flags_by_name
from sockeye_lite.inference import Translator
from sockeye_lite.inference.engine import Engine
from tests.pretrained import FOLDER
from tests.serving import PAIR, PROVENANCE, answer_on, raw_post, serving
from tests.toy import as_flags, call, read_lines, refusal, write_lines
from tests.toy_languages import lexicon


@pytest.fixture(scope="module")
def server(reverser):
    with serving("-m", reverser) as client:
        yield client


def by_command(model, lines, folder, *flags):
    result = call("translate", "-m", model, "-i", write_lines(folder / "input", lines), "--threads", 1, *flags)
    return result.stdout.splitlines()


def test_concurrent_requests_get_the_text_that_the_command_gives(server, reverser, toy, tmp_path):
    lines = [*read_lines(toy.val_source), " a  b ", "a e\u0301 b", "a\tb \0 c", "a b c " * 50]
    expected = by_command(reverser, lines, tmp_path)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(server.translate, lines)) == expected
    assert server.translate(lines * 3) == expected * 3
    assert server.translate("\n".join(lines)) == "\n".join(expected)


def test_line_ends_and_blank_texts_are_kept(server):
    assert server.translate(["a b c\r\n\r\n \nd e f\n", "", " "]) == ["c b a\r\n\r\n \nf e d\n", "", " "]
    assert server.translate("\n") == "\n"


def test_every_way_to_send_the_parameters(server):
    values, session = {"q": "a b c", **PAIR, "api_key": ""}, requests.Session()
    session.trust_env = False
    for method, how in (
        ("POST", {"json": {**values, "api_key": None}}),
        ("POST", {"data": values}),
        ("POST", {"files": {name: (None, value) for name, value in values.items()}}),
        ("POST", {"params": values}),
        ("POST", {"data": json.dumps(values)}),  # as curl -d sends it
        ("POST", {"data": iter([urlencode(values).encode()])}),  # in chunks
        ("GET", {"params": values}),  # as OmegaT's plugin does
    ):
        assert session.request(method, server.url + "translate", **how, timeout=60).json()["translatedText"] == "c b a"
    repeated = urlencode({**values, "q": ["a b c", "d e f"]}, doseq=True)
    assert server.request("POST", "/translate", repeated)[1] == {"translatedText": ["c b a", "f e d"]}


def test_a_client_that_offers_http_2_is_answered_in_http_1(server):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"  # as Java's does
    assert answer_on(server.send(raw_post("a b c", offer))) == (200, {"translatedText": "c b a"})


def test_alternatives_are_the_nbest_list(server, reverser):
    lines = ["a b c", "d e f g"]
    nbest = Translator.load(reverser, threads=1).translate_nbest(lines, nbest_size=3)
    expected = [[each.text for each in translations[1:]] for translations in nbest]
    assert server.post(q=lines, alternatives=2)[1] == {"translatedText": ["c b a", "g f e d"], "alternatives": expected}
    assert server.post(q=lines[0], alternatives="2")[1]["alternatives"] == expected[0]
    assert len(server.post(q=lines[0], alternatives=99)[1]["alternatives"]) == 4  # the rest of the beam


def test_the_reply_names_what_the_model_cannot_read(toy, tmp_path):
    words, phones = (
        write_lines(tmp_path / name, side) for name, side in zip("st", zip(*lexicon(), strict=True), strict=True)
    )
    files = {"source": words, "target": phones, "validation_source": None, "validation_target": None}
    toy.train(tmp_path / "model", **files, subwords=["char", "none"], max_updates=1)
    with serving("-m", tmp_path / "model", "--min-output-length", 1) as client:
        assert 'data-takes="words"' in client.request("GET", "/")[1]
        (first, second), answer = client.translate(["paka", "toge"]), client.post(q=["paka 123\ntoge", "paka"])[1]
        assert answer == {"translatedText": [f"{first}\n{second}", first], "unreadable": [["123"], []]}
        assert client.post(q="123")[1] == {"translatedText": "", "unreadable": ["123"]}


def test_only_a_users_text_is_warned_of(reverser, monkeypatch, caplog):
    decode, translator = Engine.decode_with_room, Translator.load(reverser, threads=1)
    monkeypatch.setattr(Engine, "decode_with_room", lambda *given, **named: (decode(*given, **named)[0], [True]))
    translator.warm_up()
    assert "length limit" not in caplog.text
    translator.translate(["a"])
    assert "length limit" in caplog.text


def test_html_keeps_its_markup(server):
    page = "<P class='a>b'>\n  a b\n c\n</P><script>a < b</script><li>d <a href=x?a&amp;b>e</a> f<br>1 &lt; 2"
    expected = page.replace("a b\n c", "c b a").replace("d <", "f <").replace("> f", "> d")
    assert server.translate(page, format="html") == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "missing q parameter"),
        ({"q": "a", "source": None}, "missing source parameter"),
        ({"q": "a", "target": ""}, "missing target parameter"),
        ({"q": 5}, "string or a list of strings"),
        ({"q": ["a", ["b"]]}, "string or a list of strings"),
        ({"q": "a \ud83d"}, "not valid Unicode"),
        ({"q": "a", "source": ["en"]}, "source must be a language code"),
        ({"q": "a", "target": "\ud83d"}, "target must be a language code"),
        ({"q": "a", "format": ["pdf"]}, "text or html"),
        ({"q": "a", "alternatives": "some"}, "whole number"),
        ({"q": "a", "alternatives": 1e999}, "whole number"),
    ],
)
def test_a_wrong_parameter_is_named(server, values, message):
    status, answer = server.post(**values)
    assert status == 400 and message in answer["error"]


def test_other_routes(server):
    assert server.request("GET", "/health") == (200, {"status": "ok"})
    for method, path, expected in (("POST", "/detect", 404), ("PUT", "/translate", 405)):
        status, answer = server.request(method, path)
        assert (status, list(answer)) == (expected, ["error"])
    description = server.request("GET", "/openapi.json")[1]
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            assert str(server.request(method.upper(), path)[0]) in operation["responses"]
    fields = description["components"]["schemas"]["Answer"]["properties"]
    answer = server.post(q="a b", source="auto", alternatives=1)[1]
    assert {*answer, *PROVENANCE} == fields.keys() - {"unreadable", "warning"}


def test_metrics_count_requests_and_lines(server):
    names = ('requests_total{status="200"}', 'requests_total{status="400"}', "batch_lines_sum")
    before = list(map(server.metric, names))
    server.translate(["a b", "c d\ne f"])
    server.post()
    assert [server.metric(name) - value for name, value in zip(names, before, strict=True)] == [1, 1, 3]
    families = {family.name for family in text_string_to_metric_families(server.request("GET", "/metrics")[1])}
    assert {"sockeye_lite_request_duration_seconds", "process_resident_memory_bytes"} <= families


def test_a_lone_model_without_languages_answers_any_pair(server):
    assert server.translate("a b c", source="tlh", target="pt-BR") == "c b a"
    assert server.post(q="a b", source="auto")[1]["detectedLanguage"] == {"confidence": 0, "language": "und"}
    languages = {each["code"]: each for each in server.request("GET", "/languages")[1]}
    assert languages["cs"]["name"] == "Czech" and "ja" in languages["cs"]["targets"]


def test_the_pair_of_languages_chooses_the_model(reverser, tmp_path):
    other = FOLDER / "t5"
    (theirs,) = by_command(other, ["a b c"], tmp_path)
    with serving("-m", reverser, other, reverser, "--language-pairs", "en:pt", "en:pt_BR", "fr:eng") as client:
        assert "warning" not in client.log and "English to Portuguese (Brazil)" in client.log
        assert client.request("GET", "/languages")[1] == [
            {"code": "en", "name": "English", "targets": ["pt", "pt-BR"]},
            {"code": "fr", "name": "French", "targets": ["en"]},
            {"code": "pt", "name": "Portuguese", "targets": []},
            {"code": "pt-BR", "name": "Portuguese (Brazil)", "targets": []},
        ]
        found = [client.translate("a b c", source="en-US", target=code) for code in ("pt", "pt-br", "pt-PT")]
        assert found == ["c b a", theirs, "c b a"] and theirs != "c b a"
        answer = client.post(q=["a b c"], source="auto", target="en")[1]
        assert answer == {"translatedText": ["c b a"], "detectedLanguage": [{"confidence": 100, "language": "fr"}]}
        status, answer = client.post(q="a", source="fr", target="pt")
        assert status == 400 and "fr to pt is not supported" in answer["error"] and "fr to en" in answer["error"]


def test_a_request_never_gets_another_script(reverser):
    with serving("-m", reverser, "--language-pairs", "en:zh") as client:
        codes = ("zh", "zh-CN", "zh-Hans", "zh-Hant", "zh-TW", "zh_HK")
        assert [client.post(q="a", target=code)[0] for code in codes] == [200] * 3 + [400] * 3
        assert [each["code"] for each in client.request("GET", "/languages")[1]] == ["en", "zh-Hans"]
    with serving("-m", FOLDER / "t5", reverser, "--language-pairs", "en:zho_Hans", "en:zho_Hant") as client:
        is_traditional = [client.translate("a b c", target=code) == "c b a" for code in codes]
        assert is_traditional == [False] * 3 + [True] * 3


def test_weblate_can_add_a_server_that_lacks_english_to_german(reverser):
    with serving("-m", reverser, "--language-pairs", "fr:es") as client:
        for q, expected in ((["test"], [""]), ("test", "")):  # today's Weblate sends a list, and older ones a text
            status, answer = client.post(q=q, api_key="")
            assert (status, answer["translatedText"]) == (200, expected) and "not supported" in answer["warning"]
        assert client.post(q=["a test"])[0] == client.post(q=["test"], target="fr")[0] == 400


def test_a_prefix_and_a_glossary_reach_only_their_model(reverser, tmp_path):
    glossary = write_lines(tmp_path / "terms", ["b\tbee"])
    models = ("-m", reverser, reverser, "--language-pairs", "en:de", "fr:de")
    for flag, value in (("--source-prefix", "d"), ("--glossary", glossary)):
        assert "one value for each model" in refusal(call("serve", "--port", 0, *models, flag, value))
        (expected,) = by_command(reverser, ["a b c"], tmp_path, flag, value)
        with serving(*models, flag, "", value) as client:
            assert client.translate("a b c") == "c b a" != client.translate("a b c", source="fr") == expected


def test_a_multilingual_model_serves_each_pair_that_is_named(tmp_path):
    model, limit = FOLDER / "nllb", ("--max-output-length", 6)
    with serving("-m", model, "--language-pairs", "en:fr", "de:fr", "en:de", *limit) as client:
        for source, target in (("en", "fr"), ("de", "fr"), ("en", "de")):
            expected = by_command(model, ["a dog"], tmp_path, "--source-lang", source, "--target-lang", target, *limit)
            assert client.translate(["a dog"], source=source, target=target) == expected
        assert "Several models fit" in client.post(q="a", source="auto", target="fr")[1]["error"]


def test_an_exported_folder_holds_one_set_of_weights_and_remembers_its_languages(reverser, tmp_path):
    flags = ("--format", "sockeye-lite", "--source-lang", "en", "--target-lang", "de", "-o", tmp_path)
    assert call("export", "-m", reverser, *flags).returncode == 0
    kept = {"config", "version", "params.best", "tokenizers.json", "vocab.src.0.json", "vocab.trg.0.json"}
    assert {path.name for path in tmp_path.iterdir()} == kept
    with serving("-m", tmp_path) as client:
        assert client.translate("a b c") == "c b a" and client.post(q="a", target="fr")[0] == 400
    assert "ja:fr of --language-pairs" in refusal(
        call("serve", "--port", 0, "-m", tmp_path, "--language-pairs", "ja:fr")
    )


def test_a_prefix_that_names_languages_rules_out_others():
    with serving("-m", FOLDER / "t5", "--source-prefix", "translate English to German:") as client:
        assert [client.post(q="a", target=code)[0] for code in ("de", "fr")] == [200, 400]


@pytest.mark.parametrize("origin", ["file", "environment"])
def test_libretranslatepy_translates_with_a_key(reverser, tmp_path, monkeypatch, origin):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SOCKEYE_LITE_API_KEY", "sécret" if origin == "environment" else "wrong")
    (tmp_path / "keys").write_bytes("sécret \r\n\r\nanother\r\n".encode("utf-8-sig"))
    flags = ["--api-key-file", tmp_path / "keys"] * (origin == "file")
    with serving("-m", reverser, "--source-lang", "en", "--target-lang", "de", *flags) as client:
        library = LibreTranslateAPI(client.url, "sécret")
        assert library.translate("a b c", "en", "de", timeout=60) == "c b a"
        assert [each["code"] for each in library.languages(timeout=60)] == ["de", "en"]
        assert client.translate("a b c", api_key=" sécret\xa0\n") == "c b a"
        for key in (None, "", " ", "wrong"):
            with pytest.raises(HTTPError, match="403"):
                LibreTranslateAPI(client.url, key).translate("a b c", "en", "de", timeout=60)
        assert [client.post(q="a", api_key=key)[0] for key in (["sécret"], "\ud83d")] == [403, 403]


def test_a_server_that_cannot_work_does_not_start(reverser, tmp_path):
    def message(*flags):
        return refusal(call("serve", "--threads", 1, "--port", 0, "-m", *flags))

    assert "does not know its languages" in message(reverser, reverser)
    assert "Two models translate English to German" in message(reverser, "--language-pairs", "en:de", "eng:deu")
    assert "would write the same text" in message(reverser, "--language-pairs", "en:de", "en:fr")
    assert "one pair for each of the 2" in message(reverser, reverser, "--language-pairs", "en:de")
    assert "as in en:de" in message(reverser, "--language-pairs", "en-de")
    assert "either" in message(reverser, "--language-pairs", "en:de", "--source-lang", "en")
    assert "no flag --sample" in message(reverser, "--sample")
    assert "holds no key" in message(reverser, "--api-key-file", write_lines(tmp_path / "blank", [""]))
    assert "line 1" in message(reverser, "--api-key-file", write_lines(tmp_path / "notes", ["# keys", "k"]))
    assert "no host name" in message(reverser, "--host", "a..b")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in message(reverser, "--port", taken.getsockname()[1])


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_other_machines_are_let_in_only_with_a_key_or_on_request(host, tmp_path, monkeypatch):
    def message(*flags):
        return refusal(call("serve", "-m", tmp_path, "--host", host, *flags))

    monkeypatch.setattr(socket, "create_server", mock.Mock(side_effect=OSError(0, "binding")))
    keys = ("--api-key-file", write_lines(tmp_path / "keys", ["key"]))
    assert "anyone who reaches this machine" in message()
    assert "either" in message("--no-api-key", *keys)
    assert "binding" in message("--no-api-key") and "binding" in message(*keys)
    monkeypatch.setenv("SOCKEYE_LITE_API_KEY", "key")
    assert "binding" in message()


def test_the_flags_that_translate_has_too_reach_the_translator(reverser, monkeypatch):
    shared = flags_by_name(serve.translator_groups())
    assert shared.keys() <= flags_by_name(translate.groups()).keys()
    given, load = [], Translator.load
    monkeypatch.setattr(Translator, "load", lambda path, **options: given.append(options) or load(path, **options))
    options = {"beam_size": 1, "max_output_length": 2, "text_handling": True, "source_prefix": "a", "dtype": "int8"}
    with serving("-m", reverser, *as_flags(options)) as client:
        assert given == [{**options, "threads": 1}]
        answer = client.post(q="b c d e", alternatives=2)[1]
        assert len(answer["translatedText"].split()) == 2 and answer["alternatives"] == []

import pytest

from sockeye_lite import InputError


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ('{"translation": {"en": "salt", "de": "Salz"}}', {"source_lang": "en"}),
        (
            '{"id": 1, "translation": {"de": "Salz", "en": "salt", "fr": null}}',
            {"source_lang": "en", "target_lang": "de"},
        ),
        ('{"translation": {"de": "Salz", "en": "salt", "remarks": "checked"}}', {"target_lang": "de"}),
        ('{"translation": {"aym": "Salz", "es": "salt"}}', {"source_lang": "es"}),
        ('{"id": "7", "en": "salt", "de": "Salz", "score": 0.5}', {"source_lang": "en"}),
        ('{"source_lang": "en", "target_lang": "de", "source_string": "salt", "target_string": "Salz"}', {}),
        ('{"src_lang": "de", "tgt_lang": "en", "src": "Salz", "tgt": "salt"}', {"source_lang": "en"}),
        ('{"German": "Salz", "English": "salt"}', {"source_lang": "en"}),
        ('{"target": "Salz\\n", "source": " salt"}', {"source_lang": "en", "target_lang": "de"}),
        ('{"a": "Salz", "question": "salt"}', {"source_lang": "question", "target_lang": "a"}),
    ],
)
def test_keys_name_the_sides(read, line, options):
    assert read(f"{line}\n\n{line}", **options) == [("salt", "Salz")] * 2


def test_the_order_of_keys_does_not_matter(read, caplog):
    lines = '{"en": "a", "de": 1.50}\n{"de": "c", "en": "b"}\n{"en": "d", "de": null}'
    assert read(lines, source_lang="en") == [("a", "1.50"), ("b", "c")]
    assert "1 untranslated" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"en": "a", "de": "b", "fr": "c"}', "found are en, de, fr"),
        ('{"en": "a", "de": "b"}', "direction is not clear. The languages found are en, de.*--source-lang"),
        ('{"source_lang": "en", "target_lang": "de", "x": "a", "y": "b"}', "name no pair"),
        ('[\n {"en": "a", "de": "b"},\n {"en": "c", "de": "d"}\n]', "one JSON array"),
        ('{"x": "a", "y": "b"}', "line 1: the keys .*x.*y.* name no pair"),
        ('{"en": "a", "de": "b"}\n{"en": "a', "line 2: .*not one JSON object"),
        ('{"en": "a", "de": ["b"]}', "line 1: .*not a valid string"),
        ('{"en": "a", "de": "\\ud800"}', "line 1: .*not a valid string"),
        ('{"en": ' + "[" * 200_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_bad_lines_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)

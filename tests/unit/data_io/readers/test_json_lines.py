import pytest

from sockeye_lite import InputError


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ('{"translation": {"en": "salt", "de": "Salz"}}', {}),
        (
            '{"id": 1, "translation": {"de": "Salz", "en": "salt", "fr": null}}',
            {"source_lang": "en", "target_lang": "de"},
        ),
        ('{"translation": {"de": "Salz", "en": "salt", "remarks": "checked"}}', {}),
        ('{"translation": {"aym": "Salz", "es": "salt"}}', {"source_lang": "es"}),
        ('{"id": "7", "en": "salt", "de": "Salz", "score": 0.5}', {}),
        ('{"German": "Salz", "English": "salt"}', {"source_lang": "en"}),
        ('{"target": "Salz\\n", "source": " salt"}', {"source_lang": "en", "target_lang": "de"}),
        ('{"a": "Salz", "question": "salt"}', {"source_lang": "question", "target_lang": "a"}),
    ],
)
def test_keys_name_the_sides(read, line, options):
    assert read(f"{line}\n\n{line}", **options) == [("salt", "Salz")] * 2


def test_english_is_the_source_with_a_warning(read, caplog):
    assert read('{"en": "a", "de": 1.50}\n{"de": "c", "en": "b"}\n{"en": "d", "de": null}') == [
        ("a", "1.50"),
        ("b", "c"),
    ]
    assert "en is the source and de the target" in caplog.text and "1 untranslated" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"en": "a", "de": "b", "fr": "c"}', "found are en, de, fr"),
        ('{"de": "a", "fr": "b"}', "found are de, fr"),
        ('[\n {"en": "a", "de": "b"},\n {"en": "c", "de": "d"}\n]', "one JSON array"),
        ('{"x": "a", "y": "b"}', "line 1: the keys .*x.*y.* name no pair"),
        ('{"en": "a", "de": "b"}\n{"en": "a', "line 2: .*not one JSON object"),
        ('{"en": "a", "de": ["b"]}', "line 1: .*not a valid string"),
        ('{"en": "a", "de": "\\ud800"}', "line 1: .*not a valid string"),
        ('{"en": ' + "[" * 200_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_bad_lines_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)

import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText
from tests.toy import write_lines


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["a b\tc", 'say "d"\te'], {}),
        (["source\ttarget", "a b\tc", 'say "d"\te'], {}),
        (["EN\tDE", "a b\tc\t", 'say "d"\te\t'], {}),
        (["links\trechts", "a b\tc", 'say "d"\te'], {"parallel_header": True}),
        (["1\tc\ta b", '2\te\tsay "d"'], {"parallel_columns": "3:2"}),
        (["a b\tc", '"say ""d"""\te'], {"parallel_quotes": True}),
        (["a b\tc", '"say ""d"""\te'], {}),
        (['"target"\t"source"', '"c"\t"a b"', '"e"\t"say ""d"""'], {}),
        (["Target \tSource ", "c\ta b", 'e\tsay "d"'], {}),
        (["translation\toriginal", "c\ta b", 'e\tsay "d"'], {}),
        (["id\ttgt\tsource_lang\tsrc", "1\tc\ten\ta b", '2\te\ten\tsay "d"'], {}),
        (["target\tsource", "a b\tc", 'say "d"\te'], {"parallel_columns": "1:2"}),
        (["My corpus\t", "\t", "en\tde", "a b\tc", 'say "d"\te'], {}),
        (["# Exported today", "Version\t2", "source\ttarget", "a b\tc", 'say "d"\te'], {}),
        (["My corpus", "links\trechts", "a b\tc", 'say "d"\te'], {"parallel_header": True}),
    ],
)
def test_tables_are_read_right(tmp_path, lines, options):
    table = ParallelText([write_lines(tmp_path / "table", lines)], ParallelOptions(**options))
    assert table.columns() == [["a b", 'say "d"'], ["c", "e"]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a\tb", "c\td\tCC-BY"], "line 2: 3 columns.*--parallel-columns"),
        (["a\tb", "", "c,d"], "line 3: column 2 is missing"),
        (['a "b"\tc', '"say ""d"""\te'], "line 2: .*--parallel-quotes"),
        (['"a', 'b"\tc', '"say ""d"""\te'], "line 1: .*line break"),
        (["en\tde\tfr", "a\tb\tc"], "line 2: 3 columns.*en, de, fr with --source-lang"),
        (["# Exported today", "a\tb"], "line 1: .*caption or comment"),
        (["source\ttarget\tid", "a\tb\tc\t1"], "line 2: 4 columns, not 3"),
        (["source\ttarget\tid", 'a\t"b', 'c"\t1'], "line 2: .*line break"),
    ],
)
def test_doubtful_tables_name_the_line_and_the_flag(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        ParallelText([write_lines(tmp_path / "table", lines)]).columns()


def test_a_pair_that_resembles_titles_is_kept_below_other_pairs(tmp_path):
    table = write_lines(tmp_path / "table", ["hot\tcold", "output\tinput"])
    assert ParallelText([table]).columns() == [["hot", "output"], ["cold", "input"]]


def test_a_quoted_cell_may_hold_a_tab(tmp_path):
    table = write_lines(tmp_path / "table", ['"a\tb"\t"""c"""'])
    assert ParallelText([table]).columns() == [["a\tb"], ['"c"']]


@pytest.mark.parametrize(
    "titles", ["en\tsw", "eng\tdeu", "en-US\tde-DE", "English\tPortuguese", "swh_Latn\tyor_Latn", "Swahili\tFrançais"]
)
def test_codes_and_names_of_languages_are_a_header(read, caplog, titles):
    assert read(f"{titles}\nwater\tmaji\nfire\tmoto") == [("water", "maji"), ("fire", "moto")]
    assert "line 1: skipped as column titles" in caplog.text


@pytest.mark.parametrize("entry", ["to\tzu", "it\tse", "de\tda", "cat\tgat", "war\tkam", "French\tFrançais", "is\tist"])
def test_the_first_entry_of_a_lexicon_is_kept(read, entry):
    assert read(f"{entry}\nwater\tmaji")[0] == tuple(entry.split("\t"))


def test_rare_codes_are_a_header_above_sentences_or_with_the_flags(read, caplog):
    assert len(read("sw\tyo\nmaji ni uhai\tomi ni iye")) == len(read("sw\tyo\nmaji\tomi", source_lang="sw")) == 1
    assert len(read("sw\tyo\nmaji\tomi")) == 2
    assert "--parallel-header yes skips it" in caplog.text


def test_languages_choose_among_titled_columns(read):
    assert read("id\ten\tde\n1\ta\tb") == read("de\ten\nb\ta", source_lang="en") == [("a", "b")]
    assert read("German\tfr\ten-GB\nb\tc\ta", source_lang="en", target_lang="de") == [("a", "b")]
    with pytest.raises(InputError, match="found are en, de"):
        read("en\tde\na\tb", target_lang="fr")


def test_columns_are_joined_as_features_or_as_text(read):
    assert read("walk\twalked\tV;PST", parallel_columns="1+3:2") == [("walk <V> <PST>", "walked")]
    assert read("a\tb\tc; d", parallel_columns="3,1:2") == [("c; d a", "b")]


@pytest.mark.parametrize(
    "source", ['{"en": "a", "de": "b"}', 'msgid "a"', "<tmx>", "WEBVTT", "a,b;c", "00:00:01,000 --> 00:00:02,000"]
)
def test_a_source_that_resembles_another_format_is_text(read, source):
    assert read(f"{source}\tx\n{source}\ty\n") == [(source, "x"), (source, "y")]


def test_all_tables_follow_the_first_ones_direction(read):
    assert read("en\tde\ndog\tHund", "German,English\nKatze,cat") == [("dog", "Hund"), ("cat", "Katze")]
    assert read("text_en,text_de\na,b", "German sentence\tEnglish sentence\nd\tc") == [("a", "b"), ("c", "d")]
    assert read("de\ten\nHund\tdog", '{"en": "cat", "de": "Katze"}') == [("Hund", "dog"), ("Katze", "cat")]


def test_tables_into_different_languages_need_tags(read):
    with pytest.raises(InputError, match="this is en to fr, after en to de"):
        read("en\tde\ndog\tHund", "en\tfr\ndog\tchien")
    with pytest.raises(InputError, match="this is de to en, after en to de"):
        read("en\tde\ndog\tHund", "de\ten\nKatze\tcat", parallel_columns="1:2")
    assert len(read("en\tde\n<2de> dog\tHund", "en\tfr\n<2fr> dog\tchien")) == 2
    assert len(read("de\ten\nHund\tdog", "fr\ten\nchien\tdog")) == 2


@pytest.mark.parametrize(
    "titles",
    [
        "source_lang target_lang source_string target_string",
        "source target src_text tgt_text",
        "src_lang tgt_lang src tgt",
    ],
)
def test_columns_that_list_languages_are_no_texts(read, titles):
    table = titles.replace(" ", "\t") + "\nen\tde\tdog\tHund\nde\ten\tKatze\tcat\n"
    assert read(table) == [("dog", "Hund"), ("cat", "Katze")]
    with pytest.raises(InputError, match="found are en, de, fr"):
        read(table + "en\tfr\tdog\tchien")
    assert read(table + "en\tfr\tdog\tchien", source_lang="fr", target_lang="en") == [("chien", "dog")]


@pytest.mark.parametrize(
    ("titles", "row"),
    [("source_lang\ttarget_lang\tx\ty", "en\tde\ta{0}\tb{0}"), ("source\ttext\ttranslation", "web\ta{0}\tb{0}")],
)
def test_columns_of_labels_get_a_question(read, titles, row):
    with pytest.raises(InputError, match="--parallel-columns"):
        read("\n".join([titles, *map(row.format, range(30))]))


def test_texts_may_be_titled_with_the_word_language(read):
    assert read("id\tSource language\tTarget language\tnote\n1\tgood dog\tguter Hund\t") == [("good dog", "guter Hund")]

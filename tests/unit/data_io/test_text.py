import bz2
import codecs
import gzip
import importlib
import lzma
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite import InputError
from sockeye_lite.data_io.files import text
from sockeye_lite.data_io.files.text import read_lines
from tests.toy import write_lines

letters = st.sampled_from("ab \té\u4e2d\U0001f600\u2028\x85\x0c\x1c")
clean_lines = st.lists(st.text(letters, max_size=8).map("x{}".format), min_size=1, max_size=12)
MARKED = [
    ("utf-8", b""),
    ("utf-8", codecs.BOM_UTF8),
    ("utf-16-le", codecs.BOM_UTF16_LE),
    ("utf-16-be", codecs.BOM_UTF16_BE),
]


@given(clean_lines, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(MARKED), st.data())
def test_every_way_of_saving_gives_the_same_lines(tmp_path, monkeypatch, lines, end, marked, data):
    final_end, decomposed, zipped = (data.draw(st.booleans()) for _ in range(3))
    monkeypatch.setattr(text, "_BLOCK_BYTES", data.draw(st.sampled_from([5, 7, 1 << 16])))
    content = end.join(lines) + end * final_end
    raw = marked[1] + unicodedata.normalize("NFD" if decomposed else "NFC", content).encode(marked[0])
    (tmp_path / "text").write_bytes(gzip.compress(raw) if zipped else raw)
    assert list(read_lines(tmp_path / "text")) == lines


@given(st.binary(max_size=60), st.sampled_from([b"", b"\x1f\x8b", codecs.BOM_UTF16_LE]))
def test_any_bytes_give_lines_or_our_error(tmp_path, content, start):
    (tmp_path / "text").write_bytes(start + content)
    try:
        assert not any("\n" in line for line in read_lines(tmp_path / "text"))
    except InputError as error:
        assert str(tmp_path / "text") in str(error)


@pytest.mark.parametrize("stray", ["\r", "\u2028", "\x85", "\x0c", "\0"])
def test_a_stray_character_never_breaks_a_line(tmp_path, stray):
    lines = [f"one{stray}two", "three", f"four{stray}five"]
    (tmp_path / "text").write_bytes("\n".join(lines).encode())
    assert list(read_lines(tmp_path / "text")) == lines


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("good_lines", [6, 30_000])
def test_a_latin1_byte_is_located_and_the_flag_settles_it(tmp_path, end, good_lines):
    (tmp_path / "text").write_bytes((b"plain" + end) * good_lines + b"caf\xe9 au lait" + end)
    with pytest.raises(InputError, match=rf"text, line {good_lines + 1}: .*--encoding"):
        list(read_lines(tmp_path / "text"))
    assert list(read_lines(tmp_path / "text", "latin-1"))[-1] == "café au lait"


def test_a_bom_comes_before_the_encoding_flag(tmp_path):
    assert list(read_lines(write_lines(tmp_path / "text", ["\ufeffcafé"]), "latin-1")) == ["café"]


def test_utf16_without_a_mark_is_noticed(tmp_path):
    (tmp_path / "text").write_bytes("plain words\n".encode("utf-16-le"))
    with pytest.raises(InputError, match="--encoding utf-16-le"):
        list(read_lines(tmp_path / "text"))
    assert list(read_lines(tmp_path / "text", "utf-16-le")) == ["plain words"]


def test_a_truncated_gzip_names_file_and_line(tmp_path):
    (tmp_path / "text").write_bytes(gzip.compress("".join(f"{n}\n" for n in range(9000)).encode())[:-500])
    with pytest.raises(InputError, match=r"text, line \d{4}: the gzip data is cut off"):
        list(read_lines(tmp_path / "text"))


@pytest.mark.parametrize("module", [gzip, lzma, bz2, importlib.import_module(text._COMPRESSIONS["zstd"][1])])
def test_every_compression_is_read_under_any_name_and_damage_is_refused(tmp_path, module):
    content = module.compress("größe\nzwei\n".encode())
    (tmp_path / "text.txt").write_bytes(content)
    assert list(read_lines(tmp_path / "text.txt")) == ["größe", "zwei"]
    (tmp_path / "text.txt").write_bytes(content[:-6])
    with pytest.raises(InputError, match=r"text.txt, line \d: the \w+ data is cut off or damaged"):
        list(read_lines(tmp_path / "text.txt"))


def test_an_endless_line_is_refused_at_the_limit(tmp_path):
    (tmp_path / "text").write_bytes(gzip.compress(b"short\n" + b"x" * 20_000_000, 1))
    with pytest.raises(InputError, match="line 2: longer than the limit of 1,000,000"):
        list(read_lines(tmp_path / "text"))

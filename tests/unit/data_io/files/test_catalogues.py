import polib
import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText
from tests.corpus_files import po_header


def catalogue(path, language, translation):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = polib.pofile(f'{po_header(language)}\nmsgid "dog"\nmsgstr "{translation}"\n')
    content.save_as_mofile(path) if path.suffix == ".mo" else content.save(path)


def targets(folder, **options):
    return ParallelText([folder], ParallelOptions(**options)).columns()[1]


def test_a_folder_gives_each_translated_catalogue_once(tmp_path):
    files = {"b/app.po": "B", "b/app.mo": "B", "a.mo": "A", "new.po": "", "app.pot": "", ".venv/other.po": "X"}
    for name, translation in files.items():
        catalogue(tmp_path / name, "de", translation)
    (tmp_path / "README").write_text("a\tb")
    assert targets(tmp_path) == ["A", "B"]


def test_a_folder_with_several_languages_needs_one_to_be_named(tmp_path):
    catalogue(tmp_path / "de/LC_MESSAGES/app.po", "", "Hund")
    for language, translation in {"pt": "cão", "pt_BR": "cachorro", "en_GB": "hound"}.items():
        catalogue(tmp_path / f"{language}.po", language, translation)
    with pytest.raises(InputError, match=r"catalogues for de, en-GB, pt, pt-BR.*--target-lang"):
        targets(tmp_path)
    assert [targets(tmp_path, target_lang=code) for code in ("de", "pt", "pt-BR")] == [["Hund"], ["cão"], ["cachorro"]]
    assert targets(tmp_path, source_lang="pt", target_lang="en") == ["dog"]


def test_a_folder_without_catalogues_is_refused(tmp_path):
    with pytest.raises(InputError, match="folder without translated"):
        targets(tmp_path)

import pytest

from sockeye_lite import InputError

HEAD = '<!DOCTYPE html>\n<html lang="{}"><head><meta charset="{}"><title>{}</title></head>\n'


@pytest.mark.parametrize(
    "page",
    [
        "<ul><li translate=no>Acme<li>{0}</ul><p>{0}",
        "<p translate=no>Acme<div>{0}</div>",
        "<div><p class='x notranslate'>Acme</div>{0}",
        "<table><tr><td translate=NO>Acme<td>{0}<tr translate=no><td>Acme<tr><td>{0}</table>",
        "<dl><dt translate=no>Acme<dd>{0}</dl><select><option translate=no>Acme<option>{0}</select>",
        "<ul><li translate=no>Acme<ul><li>Acme</ul>Acme<li>{0}</ul>",
        "<div translate=no>Acme<p translate=yes>{0}</p>Acme</div>{0}",
        "<p>{0} <b translate=no>Acme <b>Acme</b> Acme</b> {0}",
        "<p>{0} <span translate=no>Acme</p><p>{0}",
        "<p title='a translate=no'>{0} <img translate=no src=a> {0} <span translate='no'/> {0}",
        "<p>{0} <svg><text>Acme</text><path d='M0'/></svg> {0}<template><p translate=no>Acme</p>{0}</template>",
        "<script src='a'/><p>{0} <?php echo $a->b ?> {0}<!-->{0}<iframe><p>Acme</iframe>",
        "<font>" * 600 + "<a name=a><p>{0}" * 600,
    ],
    ids=range(13),
)
def test_an_element_ends_where_a_browser_ends_it(translated, page):
    assert translated(page.format("a man"), name="a.html") == page.format("A MAN")


def test_a_page_says_its_new_language_and_encoding(translated):
    page = HEAD.format("en-US", "iso-8859-1", "café").encode("latin-1")
    assert translated(page, "de", source="en") == HEAD.format("de", "UTF-8", "CAFÉ")
    with pytest.raises(InputError, match="from English"):
        translated(page, "de", source="fr")


def test_a_page_without_an_encoding_stays_ascii(translated):
    assert translated("<p>oil</p>", name="a.htm", model=lambda _: "Öl") == "<p>&#214;l</p>"


@pytest.mark.parametrize(
    ("page", "message"),
    [("<div>" * 10_000, "512 levels"), ("<p><b translate=no>" * 100, "512 levels"), ("<p>" + "a " * 10**5, "100,000")],
    ids=range(3),
)
def test_html_past_a_limit_is_refused(translated, page, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        translated("\n" + page, name="a.html")

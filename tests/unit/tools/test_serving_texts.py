import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite.tools.serving.query import HtmlText, PlainText


def translated(page, translate):
    text = HtmlText(page)
    return text.render(list(map(translate, text.lines)))


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<!DOCTYPE html><title>cat</title><p title='cat'>cat", "<!DOCTYPE html><title>dog</title><p title='cat'>dog"),
        ("<p>\n  a\n  <B id=cat>cat</B>\n</p>", "<p>\n  a <B id=cat>dog</B>\n</p>"),
        ("cat &amp; &#99;at &lt;b&gt; 1 < 2", "dog &amp; dog &lt;b&gt; 1 &lt; 2"),
        ("<td>&nbsp;12</td><td>cat</td>", "<td>&nbsp;12</td><td>dog</td>"),
        ("cat <code>cat <b>cat</b></code> cat<pre>cat</pre>", "dog <code>cat <b>cat</b></code> dog<pre>cat</pre>"),
        ('<div translate="no"><div>cat</div>cat</div>cat', '<div translate="no"><div>cat</div>cat</div>dog'),
        ("<span class='a notranslate'>cat</span> cat", "<span class='a notranslate'>cat</span> dog"),
        ("<style>p > cat {}</style>cat<!-- <p>cat -->", "<style>p > cat {}</style>dog<!-- <p>cat -->"),
        ("<b>cat<br>cat</b> cat <a href='cat", "<b>dog<br>dog</b> dog <a href='cat"),
        ("cat &#" + "9" * 5000 + ";", "dog \ufffd"),
    ],
    ids=range(10),
)
def test_only_the_prose_of_html_changes(page, expected):
    assert translated(page, lambda line: line.replace("cat", "dog")) == expected


def test_what_the_model_writes_stays_text():
    assert translated("<p>a</p>", lambda _: "<script>&") == "<p>&lt;script&gt;&amp;</p>"


def test_a_block_whose_tags_the_model_lost_is_kept():
    assert translated("<p>a <b>b</b></p>c", lambda _: "x") == "<p>a <b>b</b></p>x"


@given(st.lists(st.sampled_from(["<b>", "</b>", "<p>", "<code>", "</code>", "<i x='>'>", "<!--", "-->x<a>", "a b"])))
def test_a_model_that_copies_leaves_html_as_it_is(pieces):
    page = "".join(pieces)
    assert translated(page, str).replace("&gt;", ">") == page


@given(st.text("a \r\n\u2028"))
def test_a_model_that_copies_leaves_text_as_it_is(text):
    assert PlainText(text).render(PlainText(text).lines) == text

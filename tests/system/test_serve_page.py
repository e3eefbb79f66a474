"""The page of sockeye-lite-serve, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serving import serving
from tests.toy import write_lines

CHROMIUM = shutil.which("chromium")
# With these, the browser contacts nothing but the server.
FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)
MARKUP = "<img src=x onerror=\"document.title='run'\">"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


def test_typing_shows_the_translation_and_its_alternatives_as_text(browser, reverser, tmp_path):
    flags = ("--language-pairs", "en:de", "de:fr", "--api-key-file", write_lines(tmp_path / "keys", ["key"]))
    with serving("-m", reverser, "--text-handling", *flags) as client, browser.new_page() as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request))
        page.on("console", lambda message: complaints.extend([message.text] * (message.type == "error")))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.goto(client.url)
        text, translation = page.get_by_label("Text"), page.get_by_role("status")

        expect(text).to_have_accessible_description(re.compile("takes sentences"))
        text.press_sequentially("a b c")
        expect(page.get_by_role("alert")).to_contain_text("needs an api_key")
        page.get_by_label("API key").fill("key ")
        expect(translation).to_have_text("c b a")
        expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
        alternatives = client.post(q="a b c", alternatives=3, api_key="key")[1]["alternatives"]
        assert page.get_by_role("listitem").all_inner_texts() == alternatives != []

        page.get_by_label("Languages").select_option(label="German to French")
        text.fill(f"d e f {MARKUP}")
        expect(translation).to_have_text(f"f e d {MARKUP}")
        assert MARKUP in page.get_by_role("listitem").first.inner_text() and page.locator("img").count() == 0
        assert requests[-1].post_data_json["target"] == "fr"

        text.clear()
        expect(translation).to_be_empty()
        assert {request.url for request in requests} == {client.url, client.url + "translate"}
        assert [each for each in complaints if "403" not in each] == []


def test_a_person_corrects_an_output_and_sees_where_the_next_one_comes_from(browser, reverser, tmp_path):
    flags = ("--api-key-file", write_lines(tmp_path / "keys", ["key"]), "--suggestions", tmp_path / "saved.jsonl")
    with serving("-m", reverser, *flags) as client, browser.new_page() as page:
        page.goto(client.url)
        correction, translation = page.get_by_label("Your correction"), page.get_by_role("status")
        page.get_by_label("API key").fill("key")
        expect(correction).to_be_hidden()
        page.get_by_label("Text").fill("a b c")
        expect(correction).to_have_value("c b a")
        expect(page.locator("#provenance")).to_have_text(re.compile(r"From the model\. Confidence: \d+%"))
        correction.fill(MARKUP)
        page.get_by_role("button", name="Approve").click()
        expect(translation).to_have_text(MARKUP)
        expect(page.locator("#provenance")).to_contain_text("from the memory")
        assert page.locator("img").count() == 0 and "onerror" in (tmp_path / "saved.jsonl").read_text()

        answer = {"translatedText": "x", "origin": "guided", "match": 0.87, "confidence": None}
        page.route("**/translate", lambda route: route.fulfill(json=answer))
        page.get_by_label("Text").fill("a b d")
        expect(page.locator("#provenance")).to_contain_text("guided by a match of 87%")


def test_an_old_answer_never_looks_current(browser, reverser):
    with serving("-m", reverser) as client, browser.new_page() as page:
        page.goto(client.url)
        text, translation, waiting = page.get_by_label("Text"), page.get_by_role("status"), page.get_by_text("waiting")
        expect(text).to_have_accessible_description(re.compile("takes words"))
        text.fill("a b c")
        expect(translation).to_have_text("c b a")

        page.route("**/translate", lambda route: route.fulfill(status=429, json={"error": "Slow down."}))
        text.fill("d e f")
        expect(waiting).to_be_visible()
        expect(translation).to_have_css("opacity", "0.3")
        page.unroute("**/translate")
        expect(translation).to_have_text("f e d")
        expect(waiting).to_be_hidden()

        answer = {"translatedText": "", "unreadable": ["123", "<b>"]}
        page.route("**/translate", lambda route: route.fulfill(json=answer), times=1)
        text.fill("123 <b>")
        expect(page.get_by_role("alert")).to_have_text("The model cannot read: 123, <b>")
        text.fill("d e f")

        page.get_by_role("link").click()
        page.go_back()
        expect(text).to_have_value("d e f")
        expect(translation).to_have_text("f e d")

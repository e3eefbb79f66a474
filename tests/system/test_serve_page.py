"""The page of sockeye-lite-serve, in a real browser."""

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


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
def test_typing_shows_the_translation_and_its_alternatives_as_text(reverser, tmp_path):
    flags = ("--language-pairs", "en:de", "de:fr", "--api-key-file", write_lines(tmp_path / "keys", ["key"]))
    expect.set_options(timeout=60_000)
    with serving("-m", reverser, "--text-handling", *flags) as client, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request))
        page.on("console", lambda message: complaints.extend([message.text] * (message.type == "error")))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.goto(client.url)
        text, translation = page.get_by_label("Text"), page.get_by_role("status")

        text.press_sequentially("a b c")
        expect(page.get_by_role("alert")).to_contain_text("needs an api_key")
        page.get_by_label("API key").fill("key")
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

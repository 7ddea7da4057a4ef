"""The viewer in real Chromium."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

import pytest
from langchain_core.tools import tool
from playwright.sync_api import expect, sync_playwright

from tests.support.agents import WEATHER, call
from tests.support.viewer import LEAKED, MARKUP, stored, stored_with_markup, viewing

pytestmark = pytest.mark.e2e
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def url():
    with viewing() as address:
        yield address


@pytest.fixture
def page(browser, url):
    """A page that fails its test on a console error, a dialog or a request to elsewhere."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 600}) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        own = (url, "file:", "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        yield page
    assert faults == []


def rows(page):
    return page.get_by_role("table", name="Runs").locator("tbody tr")


def expect_diagrams(page):
    page.get_by_role("link", name="Diagrams").click()
    for kind in ("sequence", "graph"):
        picture = page.get_by_alt_text(f"The run's {kind} diagram")
        picture.scroll_into_view_if_needed()
        expect(picture).not_to_have_js_property("naturalWidth", 0)


def test_from_the_list_to_a_cause(page, url):
    bad = stored([LEAKED])
    stored([WEATHER, "Sunny"])
    page.goto(url)
    expect(rows(page)).to_have_count(2)
    page.get_by_label("Cause").click()
    page.get_by_label("Cause").select_option("call-in-text")
    expect(page).to_have_url(f"{url}?cause=call-in-text")
    rows(page).click()
    expect(page.get_by_label("Findings")).to_contain_text(bad.findings[0].summary)

    page.get_by_label("Parts of the run").get_by_role("link", name="Tools").click()
    page.get_by_role("row", name="get_weather").get_by_title("offered, fault").click()
    why = page.locator(".why:visible")
    expect(why.get_by_role("heading")).to_have_text("call-in-text")
    expect(why.get_by_role("listitem")).to_have_text(
        ["✓ registered", "✓ offered", "✗ requested", "· executed", "· delivered"]
    )
    page.reload()
    expect(why).to_contain_text(LEAKED)
    page.get_by_label("A tool that is not listed").fill("send_mail")
    page.keyboard.press("Enter")
    expect(why.get_by_role("heading")).to_have_text("not-registered")
    expect_diagrams(page)


def test_watching_a_live_run_keeps_scroll_and_open_sections(page, url):
    permits = Semaphore(5)

    @tool
    def work(step: int) -> str:
        """Do one step."""
        assert permits.acquire(timeout=60)
        return f"step {step} done"

    page.goto(url)
    expect(page.get_by_role("heading")).to_have_text("No runs yet")
    with ThreadPoolExecutor() as pool:
        replies = [*(call("work", step=step) for step in range(1, 8)), "All finished"]
        running = pool.submit(stored, replies, tools=[work])
        try:
            expect(rows(page)).to_contain_text("unfinished")
            rows(page).click()
            expect(page.locator("details.turn")).to_have_count(6)
            expect(page.locator("#call-4")).to_contain_text("step 5 done")
            page.locator("#turn-2 > summary").click()
            definition = page.locator("#turn-1 details", has_text="Do one step.")
            definition.locator("summary").click()
            page.locator("#turn-4 > summary").focus()
            page.evaluate("scrollTo(0, 700)")
            place = page.locator("#turn-4").bounding_box()["y"]
        finally:
            permits.release(2)
        running.result()
    expect(page.locator("#outcome")).to_have_text("completed")
    expect(page.locator("#turn-8")).to_contain_text("All finished")
    expect(page.locator("#turn-2")).to_have_js_property("open", False)
    expect(definition).to_have_js_property("open", True)
    expect(page.locator("#turn-4 > summary")).to_be_focused()
    assert page.locator("#turn-4").bounding_box()["y"] == pytest.approx(place, abs=1)


def test_the_live_list_keeps_what_was_typed_and_ticked(page, url):
    first = stored(["One"])
    page.goto(url)
    page.get_by_label(f"Compare run {first.id[:8]}").check()
    page.get_by_label("Search").fill("half a wo")
    stored(["Two"])
    expect(rows(page)).to_have_count(2)
    assert [box.is_checked() for box in page.get_by_role("checkbox").all()] == [False, True]
    expect(page.get_by_label("Search")).to_have_value("half a wo")
    expect(page.get_by_label("Search")).to_be_focused()


def test_comparing_two_runs(page, url):
    good = stored([WEATHER, "Sunny"], system_prompt="Always use tools.")
    bad = stored(["Probably rain"], system_prompt="Never use tools.")
    page.goto(f"{url}runs/{good.id}")
    page.get_by_role("main").get_by_role("link", name="Compare").click()
    page.get_by_role("link", name=bad.id[:8]).click()
    first = page.locator("#first-difference")
    expect(first.get_by_role("heading")).to_have_text("They first differ in turn 1, in the prompt")
    expect(first.locator("del").first).to_have_text("Always")
    expect(first.locator("ins").first).to_have_text("Never")


def test_by_keyboard_alone(page, url):
    good, bad = stored([WEATHER, "Sunny"]), stored([LEAKED])

    def press(*keys):
        page.wait_for_load_state()
        for key in keys:
            page.keyboard.press(key)

    page.goto(url)
    press("j", "x", "j", "x", "c")
    expect(page).to_have_url(f"{url}compare?run={bad.id}&run={good.id}")
    page.goto(url)
    press("/", *"sunny", "Enter")
    expect(page).to_have_url(f"{url}?search=sunny")
    press("j", "Enter")
    expect(page).to_have_url(f"{url}runs/{good.id}")
    press("j", "j", "k", "Enter")
    expect(page.locator("details.turn[open]")).to_have_id("turn-2")
    press("e")
    expect(page.locator("details.turn[open]")).to_have_count(2)
    press("2")
    expect(page.get_by_label("Tools by turns")).to_be_visible()
    press("j", "Enter")
    expect(page.locator(".why:visible h2")).to_have_text("called")
    press("?")
    expect(page.get_by_text("Light or dark")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_chosen(page, url):
    light, dark = "rgb(247, 248, 250)", "rgb(14, 16, 20)"
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_no_page_is_wider_than_a_narrow_window(page, url):
    run, other = stored_with_markup(), stored([LEAKED], "x" * 500)
    page.set_viewport_size({"width": 380, "height": 700})
    own = [f"runs/{run.id}{end}" for end in ("", "#tools", "#diagrams", "/requests/1")]
    for address in ["", "tools", f"compare?run={run.id}&run={other.id}", f"runs/{other.id}", *own]:
        page.goto(url + address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, address


def test_markup_stays_text_in_the_page_and_in_the_saved_file(page, url, tmp_path):
    def check():
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(page.locator("#call-0 > summary code")).to_have_text(MARKUP)
        expect(page.locator("#call-0 pre")).to_have_text(f"Sunny in {MARKUP}")
        expect(page.locator("#turn-1 pre", has_text="city=")).to_contain_text("<img src=x")
        expect(page.locator("#turn-2 .text").first).to_have_text(MARKUP)
        expect(page.locator("img[src=x], body script")).to_have_count(0)
        page.keyboard.press("2")
        page.get_by_label("Tools by turns").get_by_role("link", name=MARKUP).first.click()
        expect(page.locator(".why:visible header code")).to_have_text(MARKUP)
        expect_diagrams(page)

    stored_with_markup()
    page.goto(url)
    rows(page).click()
    check()
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as HTML").click()
    download.value.save_as(tmp_path / "run.html")

    sent = []
    page.on("request", lambda request: sent.append(request.url))
    page.goto((tmp_path / "run.html").as_uri())
    check()
    assert [address for address in sent if re.match("http", address)] == []

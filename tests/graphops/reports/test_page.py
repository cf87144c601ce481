"""The HTML report, driven in Chromium as a person would."""

import shutil
from dataclasses import replace

import pytest

from graphops._reports.findings import Findings
from graphops._reports.known import KnownFailure
from graphops._reports.page import as_html
from graphops.testing._calls.report import Result
from graphops.testing._oracle.compare import Mismatch

playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
expect = playwright.expect

MARKUP = "</script><img src=x onerror=document.title='broken'>\"&"
WORST_CASE = "from0:X[-1]=8193,nan-deep"
REPLAY = f"graphops check 'my dev.py' op177 --case '{WORST_CASE}'"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def findings():
    right = Result("op", "dev", "float32", "forward", "sample0", "pass", share=0.25)
    mismatch = Mismatch("Out", (1, 2), 1, (0, 1), 3.0, 1.0, 0.5, picture=((0, 1),))
    wrong = replace(right, status="fail", grade="wrong", mismatch=mismatch, replay=REPLAY)
    results = [
        replace(right, op=f"op{i:03}", check=check)
        for i in (*range(30), *range(170, 179))
        for check in ("forward", "gradient")
    ]
    results += [
        replace(wrong, op="op001", case="lone-nan", share=1e9, grade="non-finite"),
        replace(wrong, op="op003", case="7to17", share=4),
        replace(wrong, op="op177", case="7to1", share=2),
        replace(wrong, op="op177", case=WORST_CASE, share=900),
        replace(right, op="op177", case="0-d", status="dropped", reason="it needs an axis"),
        replace(right, op="stub", status="skip", reason="the place declines"),
        replace(wrong, op="z" + MARKUP, share=1e12, reason=MARKUP, replay=MARKUP),
    ]
    known = [KnownFailure("z" + MARKUP, MARKUP)]
    run = {"command": "graphops check " + MARKUP, "setting": {"seed": ["7"]}}
    return Findings(known, results=results, errors=[MARKUP], **run)


@pytest.fixture(scope="module")
def browser():
    paths = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if not (path := next(filter(None, paths), None)):
        pytest.skip("neither Chromium nor Chrome is installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def open_page(browser, tmp_path):
    file, errors, requests = tmp_path / "r.html", [], set()
    file.write_text(as_html(findings()), "utf-8")
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.on("weberror", lambda event: errors.append(event.error))
    context.on("request", lambda request: requests.add(request.url.partition("#")[0]))

    def open_page(width, address=None):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address or file.as_uri())
        return page

    yield open_page
    context.close()
    assert (errors, requests) == ([], {file.as_uri()})


def shows(page, title):
    expect(page.locator("h2:visible")).to_have_text([f"{title}, float32"] if title else [])


def copied(page, button):
    button.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def test_the_worst_failure_is_first_and_can_be_copied(open_page):
    page = open_page(1400)
    shows(page, "op177 forward")
    names = ["new op177", "new op003", "new op001", "unproven stub", f"known z{MARKUP}"]
    expect(page.locator("#ranked li")).to_contain_text(names)
    expect(page.locator("#run")).to_contain_text("5 fail and 2 were not judged (skip 1, dropped 1)")
    expect(page.locator("#run dt")).to_have_text(["Kernel cases", "Date", "Seed", "Command"])
    expect(page.locator("td.known")).to_have_text("known")
    worst = page.locator("section:visible details").first
    expect(worst).to_contain_text("sample 0, with X[-1] = 8193")
    expect(worst.locator("figcaption")).to_contain_text("A box is one element")
    expect(worst.locator("svg path").first).to_be_visible()
    assert copied(page, worst.get_by_role("button", name="Copy", exact=True)) == REPLAY

    page = open_page(1400)
    other = page.locator("section:visible details").nth(1)
    other.locator("summary").click()
    page = open_page(400, copied(page, other.get_by_role("button", name="Copy link")))
    shows(page, "op177 forward")
    expect(page.locator("details[open] > summary:focus")).to_contain_text("7to1")


def test_the_keyboard_and_the_back_button(open_page):
    page = open_page(1400)
    shows(page, "op177 forward")
    for key, title in (("n", "op003"), ("n", "op001"), ("p", "op003")):
        page.keyboard.press(key)
        shows(page, f"{title} forward")
    page.go_back()
    shows(page, "op001 forward")
    page.keyboard.press("Escape")
    expect(page.locator("td a[href='#op001-float32-forward']")).to_be_focused()
    for key in ("ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_css("outline-style", "solid")
    page.keyboard.press("Enter")
    shows(page, "op002 gradient")
    expect(page.locator("section:visible")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(page.locator("td a:focus[aria-current]")).to_be_in_viewport()
    page.keyboard.press("Shift+Tab")
    expect(page.locator("#run button")).to_be_focused()

    page.keyboard.type("/OP17")
    expect(page.locator("tbody tr:visible")).to_have_count(9)
    page.get_by_role("button", name="3 fail").press("Space")
    expect(page.locator("tbody th:visible")).to_have_text(["op177"])
    expect(page.locator("#ranked li:visible")).to_have_count(1)


def test_keys_in_quick_succession_each_count(open_page):
    page = open_page(1400)
    shows(page, "op177 forward")
    page.evaluate("for (const key of 'nn') dispatchEvent(new KeyboardEvent('keydown', { key }))")
    shows(page, "op001 forward")


def test_a_narrow_screen_has_one_view_at_a_time(open_page):
    page = open_page(400)
    shows(page, None)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    cell = page.locator("td.known a")
    cell.click()
    shows(page, f"z{MARKUP} forward")
    expect(page.locator("main")).to_be_hidden()
    assert page.locator("section:visible").inner_text().count(MARKUP) == 4
    assert page.locator("aside").evaluate("x => x.scrollWidth") == 400
    page.go_back()
    shows(page, None)
    expect(cell).to_be_in_viewport()
    cell.click()
    page.get_by_role("link", name="All ops").click()
    shows(page, None)
    expect(cell).to_be_in_viewport()

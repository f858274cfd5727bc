"""The report in a real browser: the Chromium on PATH, driven by Playwright."""

import re
import shutil
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from moving import moving, video_model
from PIL import Image, ImageColor
from playwright.sync_api import sync_playwright
from reported import AWKWARD, NAMES, awkwardly_named, in_other_classes, save_photos, seen_twice, without_some_labels
from synthetic import made_up, stock

from boxwise import JointDetector, Layout, MaxMarginLayout
from boxwise.report import write_report
from boxwise.report.scenes import COLOURS
from boxwise.runtime.relations import ABOVE, OVERLAP

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
KINDS = ("learned", "max-margin", "joint", "many classes", "losing", "sources", "links", "video")
WITH_RELATIONS = tuple(kind for kind in KINDS if kind not in ("joint", "video"))


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    fitted, (found, truth) = awkwardly_named(seed=0), awkwardly_named(seed=1)
    truth = without_some_labels(truth)
    photos = save_photos(truth, folder / "photos", (640, 640))
    joint = JointDetector(words=8, side=48).fit(photos, truth, found, cache=False)
    arguments = {
        "learned": (Layout().fit(*fitted), found, truth, photos),
        "losing": (Layout().fit(fitted[0], replace(fitted[1], boxes=fitted[1].boxes + 8)), found, truth, None),
        "sources": (Layout().fit(seen_twice(fitted[0]), fitted[1]), seen_twice(found), truth, None),
        "max-margin": (MaxMarginLayout(C=0.1).fit(*fitted), found, truth, None),
        "links": (Layout().fit(in_other_classes(fitted[0]), fitted[1]), in_other_classes(found), truth, None),
        "unfound": (Layout().fit(*stock()), *stock(seed=1), None),
        "video": (video_model(), *moving(seed=1), None),
        "joint": (joint, found, truth, photos),
        "many classes": (Layout().fit(*made_up(400, 300, 6)), *made_up(400, 300, 6, seed=1), None),
    }
    paths = {kind: folder / f"{kind}.html" for kind in arguments}
    return {
        kind: SimpleNamespace(url=paths[kind].as_uri(), study=write_report(*given[:3], paths[kind], given[3]))
        for kind, given in arguments.items()
    }


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, reports):
    """Open a report. Whatever the test then does, the page must not complain, ask for anything, or fetch anything."""
    troubles, pages = [], []

    def opened(kind, viewport=LAPTOP, scheme="light", scripts=True):
        url = reports[kind].url
        page = browser.new_page(viewport=viewport, color_scheme=scheme, offline=True, java_script_enabled=scripts)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: troubles.append(str(what)))
        page.on("request", lambda asked: asked.url.startswith((url, "data:")) or troubles.append(asked.url))
        page.goto(url)
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not troubles


def column(page, number):
    return page.locator(f"#class-table tbody tr:visible > :nth-child({number})").all_text_contents()


@pytest.mark.parametrize("kind", KINDS)
def test_it_fits_a_phone_and_a_laptop(visit, kind):
    page = visit(kind)
    page.evaluate("document.querySelectorAll('details').forEach((more) => more.open = true)")
    for viewport in (LAPTOP, PHONE):
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        verdict = page.locator("#verdict").bounding_box()
        assert verdict["y"] + verdict["height"] < viewport["height"] / 2


def test_what_time_adds_is_on_the_first_screen(visit):
    table = visit("video").locator("#time").bounding_box()
    assert table["y"] + table["height"] < LAPTOP["height"]


def test_text_and_plots_follow_the_colour_scheme(visit):
    def brightness(page, selector, name):
        colour = page.locator(selector).first.evaluate(f"(element) => getComputedStyle(element).{name}")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 765

    for scheme, paper in (("light", 1), ("dark", 0)):
        page = visit("learned", scheme=scheme)
        assert brightness(page, "body", "backgroundColor") == pytest.approx(paper, abs=0.15)
        assert brightness(page, "h1", "color") == pytest.approx(1 - paper, abs=0.15)
        assert brightness(page, ".plot text", "fill") == pytest.approx(1 - paper, abs=0.15)


@pytest.mark.parametrize("kind", ["learned", "max-margin"])
def test_names_are_shown_as_typed(visit, kind):
    page = visit(kind)
    for selector in ("#class-table tbody th", "#curve-class option", "#matrix th", "#map-acting option"):
        assert set(NAMES) <= set(page.locator(selector).all_text_contents())
    assert any(label.startswith(AWKWARD) for label in page.locator(".frame bdi").all_text_contents())
    assert set(NAMES) & set(page.locator(".sentences b").all_text_contents())
    assert page.locator(".comparison h4").first.inner_text().startswith("<b>1-")
    assert page.locator("script").count() == 3


def test_names_are_shown_as_typed_in_a_joint_model_s_plots(visit):
    page = visit("joint")
    for picture in ("#weights", "#graph"):
        assert set(NAMES) <= set(page.locator(f"{picture} text").all_text_contents())


def test_the_table_sorts_and_filters(visit):
    page = visit("many classes")
    for falling in (True, False):
        page.get_by_role("button", name="Gain", exact=True).or_(page.get_by_role("button", name="Gain ↓")).click()
        gains = [float(text.replace("−", "-")) for text in column(page, 5)]
        assert len(set(gains)) > 100 and gains == sorted(gains, reverse=falling)
    page.locator("#class-table thead button").first.click()
    names = column(page, 1)
    assert names == sorted(names)
    page.fill("#class-filter", " CLASS 011 ")
    assert column(page, 1) == [name for name in names if name.startswith("class 011")] != []


def test_choosing_a_class_draws_its_curve(visit, reports):
    page, study = visit("learned"), reports["learned"].study
    line = page.locator("#draw_precision_recall-curve-after path")
    pooled = line.get_attribute("d")
    page.locator("#class-table tbody tr", has_text=AWKWARD).click()
    assert line.get_attribute("d") != pooled
    figures = [100 * side.class_ap[0, 0] for side in study.sides] + [
        100 * side.class_ap[0].mean() for side in study.sides
    ]
    assert re.findall(r"(\d+\.\d) (?:before|after)", page.inner_text("#curve-note")) == [f"{ap:.1f}" for ap in figures]
    page.select_option("#curve-class", "all")
    assert line.get_attribute("d") == pooled


def test_the_map_follows_the_matrix_the_lists_and_the_sentences(visit, reports):
    page, influences = visit("max-margin"), reports["max-margin"].study.influences

    def shows(*pair):
        effects = influences.effects[(influences.pairs == pair).all(axis=1)][0, [ABOVE, OVERLAP]]
        texts = [page.inner_text(f"#map div:nth-child({cell}) b") for cell in (8, 26)]
        return [float(text.replace("−", "-")) for text in texts] == pytest.approx(effects, abs=0.006)

    page.click('#matrix [data-pair="0 2"]')
    assert shows(0, 2) and not shows(2, 2)
    page.select_option("#map-acting", label=NAMES[2])
    assert shows(2, 2)
    page.select_option("#map-other", label=NAMES[1])
    assert shows(2, 1)
    link = page.locator(".sentences a").first
    link.click()
    assert shows(*map(int, link.get_attribute("data-pair").split()))


def test_the_gallery_opens_and_enlarges_its_photographs(visit):
    page = visit("learned")
    shown = page.locator(".comparison:visible").count()
    page.locator("#gallery summary").first.click()
    assert page.locator(".comparison:visible").count() > shown
    frame = page.locator(".comparison .frame").first
    assert (
        frame.locator(".view")
        .evaluate("(element) => getComputedStyle(element).backgroundImage")
        .startswith('url("data:image/jpeg')
    )
    frame.click(position={"x": 100, "y": 120})
    panels = page.locator(".comparison").first.locator(".frame").all()
    frames, views = ([panel.locator(part).bounding_box() for panel in panels] for part in (":scope", ".view"))
    for outer, view in zip(frames, views, strict=True):
        assert view["width"] > 2 * outer["width"]
        assert view["x"] - outer["x"] == pytest.approx(views[0]["x"] - frames[0]["x"], abs=1)
        assert 0 <= outer["y"] <= LAPTOP["height"] - outer["height"] + 1
    assert page.locator(".crops .frame").count() == 12


@pytest.mark.parametrize("kind", KINDS)
def test_after_back_the_menus_agree_with_what_is_drawn(visit, kind):
    page, menus = visit(kind), ["#curve-class"] + ["#map-acting", "#map-other"] * (kind != "joint")

    def state():
        drawn = page.locator("#draw_precision_recall-curve-after path").get_attribute("d")
        return [page.input_value(menu) for menu in menus], drawn, page.locator("#map").all_inner_texts()

    states = [state()]
    for menu in menus:
        page.select_option(menu, index=page.locator(f"{menu} option").count() - 1)
    states.append(state())
    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(100)
    assert states[0] != states[1]
    assert state() in states


@pytest.mark.parametrize("kind", WITH_RELATIONS)
def test_a_goal_is_marked_as_missed_just_where_its_figure_falls_short(visit, kind):
    rows = [row.locator("th, td").all_inner_texts() for row in visit(kind).locator("#points tbody tr").all()[1:]]
    for heading, _, precision, recall in (row for row in rows if len(row) == 4):
        goal, mark = (line.strip() for line in heading.splitlines())
        reached = float((precision if "precision" in goal else recall).rstrip("%")) >= 100 * float(goal.split()[-1])
        assert mark in (["met"] if reached else ["missed", "missed, within chance"])


@pytest.mark.parametrize("kind", KINDS)
def test_print_has_every_class(visit, reports, kind):
    page = visit(kind)
    page.emulate_media(media="print")
    assert len(column(page, 1)) == len(reports[kind].study.labels)
    assert page.locator("#classes .scroll").evaluate("(box) => box.scrollHeight - box.clientHeight") == 0


@pytest.mark.parametrize("kind", WITH_RELATIONS)
def test_without_scripts_the_matrix_is_filled_and_no_dead_control_shows(visit, kind):
    page = visit(kind, scripts=False)
    cells = page.locator("#matrix tbody td").all_text_contents()
    assert any(cells) and cells == visit(kind).locator("#matrix tbody td").all_text_contents()
    assert page.locator("select:visible, input:visible").count() == 0


@pytest.mark.parametrize("kind", KINDS)
def test_pointing_at_a_box_never_names_a_larger_one(visit, kind):
    hidden = visit(kind).evaluate("""() => [...document.querySelectorAll("#gallery > .comparison i")].filter((box) => {
        box.scrollIntoView({ block: "center" });
        const area = (element) => parseFloat(element.style.width) * parseFloat(element.style.height);
        const { x, y, width, height } = box.getBoundingClientRect();
        return area(document.elementFromPoint(x + width / 2, y + height / 2)) > 1.01 * area(box);
    }).length""")
    assert hidden == 0


@pytest.mark.parametrize(("kind", "advice"), [("learned", "is the better choice"), ("losing", "stay with tuned NMS")])
def test_the_first_screen_says_what_to_do_and_keeps_the_fit_s_terms_out(visit, reports, kind, advice):
    page = visit(kind)
    assert advice in page.inner_text("#findings")
    assert reports[kind].study.model.summary.choice not in page.inner_text("header")
    assert page.locator("nav").bounding_box()["y"] < LAPTOP["height"]


def test_links_are_drawn_and_the_page_speaks_of_the_labelled_classes(visit):
    page = visit("links")
    assert {*NAMES, AWKWARD + "?", "zebra"} <= set(page.locator("#links text").all_text_contents())
    assert set(column(page, 1)) == set(page.locator("#matrix th").all_text_contents()) == set(NAMES)


def test_sources_are_named(visit):
    page = visit("sources")
    assert page.locator("#sources tbody th").all_text_contents() == [AWKWARD, "plain"]
    assert " from " in page.locator(".comparison i.hit").first.get_attribute("title")


@pytest.mark.parametrize("kind", [*KINDS, "unfound"])
def test_no_word_of_a_table_breaks_on_a_phone(visit, kind):
    page = visit(kind, PHONE)
    broken = page.evaluate("""() => [...document.querySelectorAll("table:not(#matrix)")].flatMap((table) => {
        const texts = document.createTreeWalker(table, NodeFilter.SHOW_TEXT), range = new Range(), words = [];
        while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[A-Za-z0-9.]+/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map((line) => line.top)).size > 1) words.push(word[0]);
        }
        return words;
    })""")
    assert broken == []


def test_the_links_table_has_the_class_that_nothing_finds(visit):
    assert visit("unfound").locator("#link-table tbody tr").first.inner_text().split()[:3] == [
        "nothing",
        "finds",
        "ghost",
    ]


def test_a_links_table_that_scrolls_says_how_long_it_is(visit, reports, tmp_path, monkeypatch):
    study = reports["links"].study
    monkeypatch.setattr(study.links, "listing", study.links.listing * 14)
    write_report(study.model, study.run.found, study.truth, tmp_path / "long.html")
    monkeypatch.setitem(reports, "long", SimpleNamespace(url=(tmp_path / "long.html").as_uri()))
    page = visit("long")
    rows = page.locator("#link-table tbody tr").count()
    assert rows > 80 and f"has {rows} rows: scroll" in page.inner_text("#link-count")
    page.get_by_role("region", name="Links").press("End")
    page.wait_for_function("() => document.querySelector('#link-table').parentElement.scrollTop > 0")


def test_a_search_among_many_classes_says_what_it_found(visit):
    page = visit("many classes")
    everything = page.inner_text("#class-count")
    assert everything.startswith(f"{len(column(page, 1))} classes")
    page.fill("#class-filter", "class 011")
    assert page.inner_text("#class-count").startswith(f"{len(column(page, 1))} of ")
    page.fill("#class-filter", "<b>yak")
    assert (column(page, 1), page.inner_text("#class-count")) == ([], "No class has “<b>yak” in its name.")
    page.fill("#class-filter", "")
    assert page.inner_text("#class-count") == everything


def tab_to(page, selector):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"The Tab key never reaches {selector}.")


@pytest.mark.parametrize("kind", ["max-margin", "many classes"])
def test_the_matrix_works_by_keyboard_and_is_one_stop(visit, kind):
    page = visit(kind)
    tab_to(page, "#matrix td")
    for key in ("ArrowUp", "ArrowLeft", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    pair = page.locator("#matrix tbody tr").nth(1).locator("td").nth(2).get_attribute("data-pair")
    assert [page.input_value(menu) for menu in ("#map-acting", "#map-other")] == pair.split()
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "map-acting"


@pytest.mark.parametrize("kind", ["joint", "losing"])
def test_the_pictures_enlarge_and_move_by_keyboard(visit, kind):
    page = visit(kind)
    tab_to(page, ".comparison")
    view = page.locator(".comparison:focus .view").first
    small = view.bounding_box()
    page.keyboard.press("Enter")
    large = view.bounding_box()
    page.keyboard.press("ArrowRight")
    assert large["width"] > 2 * small["width"] and view.bounding_box()["x"] < large["x"]
    page.keyboard.press("Space")
    assert view.bounding_box()["width"] == small["width"]


def test_a_wrong_box_shows_through_a_right_one_that_covers_it(visit):
    frame = visit("losing").locator(".comparison .frame").first
    frame.locator(".view").evaluate("""(view) => view.innerHTML = ["wrong", "hit"].map((look) =>
        `<i class="${look}" style="left:20%;top:20%;width:50%;height:50%"></i>`).join("")""")
    colours = {
        tuple(pixel) for pixel in np.asarray(Image.open(BytesIO(frame.screenshot())).convert("RGB")).reshape(-1, 3)
    }
    assert {ImageColor.getrgb(COLOURS[look]) for look in ("wrong", "hit")} <= colours


@pytest.mark.parametrize("large", [False, True])
def test_every_tag_touches_a_corner_of_a_box_like_its_own(visit, large):
    page = visit("learned")
    picture = page.locator(".comparison").first
    if large:
        picture.press("Enter")
    gaps = picture.evaluate("""(picture) => [...picture.querySelectorAll(".view bdi")].map((tag) => {
        const own = tag.getBoundingClientRect();
        return Math.min(...[...tag.parentElement.querySelectorAll(`i.${tag.className}`)].map((mark) => {
            const { left, right, top, bottom } = mark.getBoundingClientRect();
            const least = (...gaps) => Math.min(...gaps.map(Math.abs));
            return least(own.left - left, own.right - right)
                + least(own.top - top, own.bottom - top, own.top - bottom, own.bottom - bottom);
        }));
    })""")
    assert gaps and max(gaps) < 1.5


def test_a_losing_model_is_shown_to_lose_throughout(visit):
    page = visit("losing")
    assert page.inner_text("#verdict").startswith("The model loses")
    assert "Where the loss comes from" in page.inner_text("#errors")
    assert page.locator(".totals .down").count() >= 2 and page.locator("#class-table .down").count() == len(NAMES)


def test_the_papers_models_show_their_own_parts(visit):
    margin, joint = visit("max-margin"), visit("joint")
    assert "These are the model's weights" in margin.inner_text("#learned") and margin.is_visible("#points")
    assert joint.is_visible("#weights svg") and joint.is_visible("#graph svg")
    assert "Held out during the fit" in joint.inner_text("#scores") and not joint.locator("#matrix, #points").count()

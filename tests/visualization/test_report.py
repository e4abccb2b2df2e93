import json
import re
from itertools import combinations

import pytest

from recant_d2.cli.main import main
from recant_d2.data.dataset import Dataset
from recant_d2.evaluation.error_analysis import ERROR_TYPES
from recant_d2.visualization.report import render_report
from tests import formats
from tests.evaluation_factories import make_prediction, make_record

A, B = formats.get_xyxy_box(formats.DOG), formats.get_xyxy_box(formats.OTHER_DOG)
MARKUP = "</script><b id=bold>{{data}} {{card.js}}</b> <!-- &amp; café"


@pytest.fixture
def command(tmp_path):
    formats.write_images(tmp_path, {9: "a.jpg"})
    cases = {
        MARKUP: ([A], [A]),
        "box where there is no target": ([], [A]),
        "missed target": ([A, B], [A]),
        "extra box": ([A], [A, B]),
        "loose box": ([A], [[8, 10, 20, 50]]),
    }
    rows = [{"image": "a.jpg", "expression": k, "boxes": v[0]} for k, v in cases.items()]
    predictions = [make_prediction(id, *boxes) for id, (_, boxes) in enumerate(cases.values())]
    dataset = formats.write_rows(tmp_path / "rows.jsonl", rows)
    return ["report", "--dataset", dataset, formats.write_rows(tmp_path / "p.jsonl", predictions)]


@pytest.fixture
def open_report(page, tmp_path):
    def render_and_open(records, predictions):
        path = tmp_path / "report.html"
        path.write_text(render_report(Dataset("name", records), predictions, "p.jsonl"), "utf-8")
        page.goto(path.as_uri())
        return path

    return render_and_open


def list_captions(page):
    return page.locator("#gallery figcaption span").all_text_contents()


def test_report_shows_metrics_and_filters_errors_offline(command, page, tmp_path):
    report, urls = tmp_path / "report.html", []
    main([*command, "--output", str(report)])
    page.on("request", lambda request: urls.append(request.url))
    page.goto(report.as_uri())
    assert page.inner_text("#headline").startswith("Pr 20.00% against 20.00%")
    assert page.inner_text("#predictions-file") == command[-1]
    assert "0.00%\tNo-target expressions" in page.get_by_role("row", name="N_acc").inner_text()
    assert all(page.locator(".definitions td:nth-child(3)").all_inner_texts())
    assert page.locator("figure image").count() == 5
    assert list_captions(page)[0] == MARKUP and not page.locator("#bold").count()
    for error_type in ERROR_TYPES:
        page.get_by_role("button", name=f"{error_type} (1)").click()
        assert list_captions(page) == [error_type]
    assert page.locator(".prediction .box").get_attribute("width") == "12"
    assert "id 4 · a.jpg" in page.inner_text("figcaption")
    assert [url for url in urls if not url.startswith("data:")] == [report.as_uri()]


def test_search_matches_whole_words_ids_and_image_names(open_report, page):
    texts = ["man in a red hat", "the woman", "café (left)", "左边的狗"]
    records = [
        make_record(f"row-{index}", A, expression=text, file_name=f"/day{index}/IMG_7.jpg")
        for index, text in enumerate(texts)
    ]
    open_report(records, [make_prediction(record["id"]) for record in records])
    queries = {"man": [0], "HAT,  man": [0], "hat woman": [], "row-1": [1], "caf": [], "(left": [2]}
    queries |= {"day2/img_7.jpg": [2], "IMG_7": [0, 1, 2, 3], "cafe\u0301": [2], "狗": [3], "*": []}
    for query, indices in queries.items():
        page.fill("#search", query)
        assert list_captions(page) == [texts[index] for index in indices], query


def test_search_filter_and_page_survive_reload_and_back(open_report, page):
    records = [
        make_record(id, A, expression=f"{['cat', 'dog'][id % 2]} {id}") for id in range(6000)
    ]
    path = open_report(records, [make_prediction(id, *[A] * (id % 3 == 0)) for id in range(6000)])
    assert path.stat().st_size < 1.5e6
    page.fill("#search", "dog")
    page.get_by_role("button", name="correct (1,000)").click()
    page.get_by_role("button", name="Next").last.click()
    expected = [f"dog {id}" for id in range(3, 6000, 6)][48:96]
    assert list_captions(page) == expected
    assert page.locator(".pager span").all_inner_texts() == ["49 to 96 of 1,000"] * 2

    def check_state():
        page.get_by_role("button", name="correct", pressed=True).wait_for()
        assert (page.input_value("#search"), list_captions(page)) == ("dog", expected)

    page.reload()
    check_state()
    page.goto("about:blank")
    page.go_back()
    check_state()
    page.get_by_role("button", name="missed target").click()
    page.go_back()
    check_state()


def test_card_draws_scores_and_masks_and_can_be_enlarged(open_report, page, tmp_path):
    formats.write_images(tmp_path, {9: "a.jpg"})
    records = [make_record(0, A, file_name=str(tmp_path / "a.jpg"))]
    boxes = [A, B, B, [100, 0, 128, 96]]
    open_report(records, [make_prediction(0, *boxes, scores=[0.8, 0.9, 0.85, 0.75], masks=True)])
    assert page.locator(".score").all_text_contents() == ["0.75", "0.80", "0.85", "0.90"]
    get_corners = """elements => elements.map(element => element.getBBox())
        .map(({ x, y, width, height }) => [x, y, x + width, y + height])"""
    assert page.locator(".target .mask").evaluate_all(get_corners) == [A]
    assert page.locator(".prediction .mask").evaluate_all(get_corners) == [B, B, A, boxes[3]]
    labels = page.locator(".score rect").evaluate_all(get_corners)
    assert all(min(label) >= 0 and label[2] < 128.01 for label in labels)
    for a, b in combinations(labels, 2):
        assert min(a[2] - b[0], b[2] - a[0], a[3] - b[1], b[3] - a[1]) < 0.01
    get_colors = "elements => elements.map(element => getComputedStyle(element).stroke)"
    assert len(set(page.locator(".box").evaluate_all(get_colors))) == 5

    thumbnail, dialog = page.get_by_role("button", name="Enlarge"), page.get_by_role("dialog")
    for close_dialog in (page.go_back, lambda: page.keyboard.press("Escape")):
        thumbnail.press("Enter")
        assert dialog.locator("svg").bounding_box()["width"] > 2 * thumbnail.bounding_box()["width"]
        close_dialog()
        page.wait_for_url(lambda url: "card" not in url.partition("#")[2])
        assert not dialog.is_visible()
    page.uncheck("#show-masks")
    assert not page.locator(".mask").first.is_visible()


def test_curve_shows_values_and_best_threshold(open_report, page):
    predictions = [make_prediction(0, A, scores=[0.4]), make_prediction(1, A, scores=[0.2])]
    open_report([make_record(0, A), make_record(1)], predictions)
    assert page.inner_text("#best-threshold") == "Best threshold: 0.4, with Pr 100.00%."
    assert page.inner_text("#curve-values").startswith("At threshold 0.7: Pr 50.00%, N_acc 100.00%")
    page.hover("#curve", position={"x": 40 + 405 * 0.3, "y": 100})
    assert page.inner_text("#curve-values").startswith("At threshold 0.3: Pr 100.00%")


def test_rare_error_type_gets_an_embedded_image(tmp_path):
    for id in range(6):
        formats.write_images(tmp_path, {9: f"{id}.jpg"})
    records = [make_record(id, A, file_name=str(tmp_path / f"{id}.jpg")) for id in range(6)]
    predictions = [make_prediction(id) for id in range(5)] + [make_prediction(5, A, B)]
    html = render_report(Dataset("rare", records), predictions, "p.jsonl", max_images=2)
    images = json.loads(re.search(r'application/json">(.*)</script>', html)[1])["images"]
    assert [image["name"] for image in images if "jpeg" in image] == ["0.jpg", "5.jpg"]


@pytest.mark.parametrize("input_name", ["p.jsonl", "rows.jsonl", "a.jpg"])
def test_report_never_overwrites_an_input(input_name, command, tmp_path):
    with pytest.raises(SystemExit, match=r"\.html"):
        main([*command, "--output", str(tmp_path / input_name)])
    (tmp_path / "report.html").symlink_to(input_name)
    with pytest.raises(SystemExit, match="is also an input"):
        main([*command, "--output", str(tmp_path / "report.html")])

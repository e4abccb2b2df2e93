import pytest
from PIL import Image, features

from recant_d2 import Predictor
from recant_d2.app.parsing import MAX_BODY_BYTES
from tests import factories

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)


def open_playground(page, url, image_path):
    page.goto(url)
    expect(page.get_by_role("status")).to_contain_text("Choose or drop an image")
    page.get_by_label("Image", exact=True).set_input_files(image_path)
    expect(page.get_by_role("status")).to_have_text("Type an expression.")


def enter_query(page, expression, threshold, expected_count):
    page.get_by_label("Expression").fill(expression)
    page.get_by_label("Threshold").fill(str(threshold))
    expect(page.get_by_role("status")).to_have_text(f"{expression}: {expected_count}")


def assert_views_fit(page):
    """No view, caption or legend extends below the window or outside its tile."""
    for element in page.locator("#views button, #views img, #enlarged, #legend").all():
        box = element.bounding_box()
        assert box["height"] > 10
        assert 0 <= box["y"] <= page.viewport_size["height"] - box["height"]
    assert page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('#views, #views button')]"
        ".every(element => element.scrollHeight <= element.clientHeight)"
    )


def test_mask_model_session_keeps_focus_and_stays_on_loopback(page, server_url, image_path):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    open_playground(page, server_url, image_path)
    expect(page.locator("#description")).to_contain_text("boxes and masks")
    page.get_by_role("button", name="all circles").click()
    expect(page.get_by_role("status")).to_contain_text("all circles: ")

    enter_query(page, "<b>every</b> shape", 0, "8 targets")
    assert_views_fit(page)
    page.get_by_role("button", name="attention (red) of target 2").click()
    expression_input = page.get_by_label("Expression")
    expression_input.clear()
    for length, character in enumerate("a circle", 1):
        page.keyboard.type(character)
        expect(page.get_by_role("status")).to_have_text(f"{'a circle'[:length]}: 8 targets")
    expect(expression_input).to_be_focused()
    expect(page.locator("#enlarged")).to_have_attribute("alt", "attention (red) of target 2")

    enter_query(page, "a circle", 1, "no target")
    expect(page.get_by_role("button", name="below the threshold")).to_be_visible()
    assert_views_fit(page)
    assert all(url.startswith((server_url, "data:")) for url in requested_urls)


def test_invalid_input_shows_the_cause(page, server_url, image_path, tmp_path):
    open_playground(page, server_url, image_path)
    enter_query(page, "a circle", 0, "8 targets")
    image_input, alert = page.get_by_label("Image", exact=True), page.get_by_role("alert")
    for name, size, message in [("empty.jpg", 0, "empty"), ("big.jpg", MAX_BODY_BYTES, "64 MiB")]:
        with open(tmp_path / name, "wb") as file:
            file.truncate(size)
        image_input.set_input_files(tmp_path / name)
        expect(alert).to_contain_text(message)
        expect(page.locator("#enlarged")).to_be_hidden()

    image_input.set_input_files(image_path)
    expect(page.get_by_role("status")).to_have_text("a circle: 8 targets")
    expect(alert).to_be_hidden()
    for threshold, message in [("", "The threshold is empty"), ("7", "threshold is 7.0")]:
        page.get_by_label("Threshold").fill(threshold)
        expect(alert).to_contain_text(message)


@pytest.mark.skipif(not features.check("avif"), reason="this Pillow build has no AVIF codec")
def test_avif_upload_is_predicted(page, server_url, image_path, tmp_path):
    with Image.open(image_path) as image:
        image.save(tmp_path / "image.avif")
    open_playground(page, server_url, tmp_path / "image.avif")
    enter_query(page, "a circle", 0, "8 targets")


@pytest.mark.parametrize("source", ["learned", "proposed"])
def test_attention_view_depends_on_the_expression(page, start_server, image_path, source):
    predictor = Predictor(factories.build_config(source))
    predictor.model = factories.build_small_model(source).eval()
    open_playground(page, start_server(predictor), image_path)
    expect(page.locator("#description")).to_contain_text(f"{source} localization tokens")
    assert ("giraffe" in page.locator("#description").inner_text()) == (source == "proposed")
    enter_query(page, "a circle", 1, "no target")
    expect(page.locator("#legend")).to_contain_text("Attention for this expression")
    assert_views_fit(page)
    encoded_image = predictor.look(image_path)
    first, second = (encoded_image.attention(text).sum(0) for text in ("a circle", "two dogs"))
    assert not first.allclose(second)  # summed over tokens, so their order has no effect

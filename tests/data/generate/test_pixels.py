"""Color estimation and views."""

import pytest
from PIL import Image, ImageDraw

from recant_d2.data.generate.colors import assign_colors
from recant_d2.data.generate.scene import Scene, SceneObject
from recant_d2.data.generate.views import CropFlipTransform


def estimate_colors(name, background, *patches):
    """Return an object's `color` and `possible_colors` in an image of (box, color) patches."""
    image = Image.new("RGB", (100, 120), background)
    for box, color in patches:
        ImageDraw.Draw(image).rectangle(box, color)
    obj = SceneObject((30, 10, 70, 110), (name,))
    assign_colors(Scene([obj], 120, 100), image)
    return obj.color, obj.possible_colors


@pytest.mark.parametrize("color", ["red", "green", "blue", "yellow", "black", "white"])
def test_uniform_color_is_assigned(color):
    assert estimate_colors("car", "gray", ((30, 10, 70, 110), color)) == (color, (color,))


def test_stripes_and_background_give_no_color():
    stripes = ((30, 10, 50, 110), "red"), ((50, 10, 70, 110), "blue")
    assert estimate_colors("car", "gray", *stripes) == ("", ("red", "blue"))
    assert estimate_colors("bicycle", "green", ((49, 10, 51, 110), "red"))[0] == ""


def test_person_has_the_color_of_the_torso():
    clothes = ((30, 28, 70, 58), "red"), ((30, 58, 70, 110), "blue")
    assert estimate_colors("person", "gray", *clothes) == ("red", ("red", "blue"))


def test_crop_drops_hidden_objects_and_ignores_truncated_ones():
    objects = [SceneObject((x, 10, x + 20, 30), ("dog",)) for x in (10, 45, 70)]
    transform = CropFlipTransform(crop_box=(0, 0, 50, 50), size=(100, 100), flip=True)
    visible, truncated = transform.apply_scene(Scene(objects, 100, 100)).objects
    assert (visible.box, visible.ignore) == ((40, 20, 80, 60), False)
    assert (truncated.box, truncated.ignore) == ((0, 20, 10, 60), True)

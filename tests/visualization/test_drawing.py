import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from recant_d2.visualization.drawing import draw_instances


def count_label_pixels(box):
    """Count the dark pixels of the score's text, on a white image."""
    instances = Instances((100, 200), pred_boxes=Boxes(torch.tensor([box])), scores=torch.ones(1))
    pixels = np.asarray(draw_instances(Image.new("RGB", (200, 100), "white"), instances))
    return (pixels.max(2) < 150).sum()


@pytest.mark.parametrize("box", [[0, 0, 8, 8], [194, 0, 200, 8], [194, 94, 200, 100]])
def test_score_label_stays_inside_the_image(box):
    assert count_label_pixels(box) == count_label_pixels([80, 50, 120, 80]) > 0


@pytest.mark.parametrize("field", ["pred_masks", "mask_logits"])
def test_masks_are_drawn_at_the_display_size(field):
    logits = torch.ones(1, 10, 20)
    logits[..., 10:] = -1
    instances = Instances((10, 20), pred_boxes=Boxes(torch.zeros(1, 4)), scores=torch.ones(1))
    instances.set(field, logits if field == "mask_logits" else logits > 0)
    drawn = draw_instances(Image.new("RGB", (200, 100)), instances)
    assert drawn.getpixel((50, 70))[1] > 100
    assert drawn.getpixel((150, 70)) == (0, 0, 0)

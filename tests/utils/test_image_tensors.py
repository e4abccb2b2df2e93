import numpy as np
import pytest
import torch
from PIL import Image

from recant_d2.utils.image_io import read_image
from recant_d2.utils.image_tensors import read_image_tensor


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("simd_resize", "tolerance"), [(False, 0), (True, 2)])
def test_tensor_matches_the_resized_image(seed, simd_resize, tolerance):
    rng = np.random.default_rng(seed)
    height, width, long_side = rng.integers(1, 300, 3).tolist()
    image = Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))
    expected = torch.tensor(np.array(read_image(image, long_side=long_side)[0])).permute(2, 0, 1)
    bgr = seed % 2 == 1
    actual, size = read_image_tensor(image, None, long_side, bgr, simd_resize)
    assert size == (height, width)
    assert actual.permute(1, 2, 0).is_contiguous()
    torch.testing.assert_close(actual.flip(0) if bgr else actual, expected, atol=tolerance, rtol=0)

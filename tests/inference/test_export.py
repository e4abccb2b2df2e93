import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from recant_d2 import Predictor
from recant_d2.cli.main import main
from recant_d2.inference.export import export_onnx, list_onnx_files
from tests import factories

EXPRESSIONS = ["it", "Two black and white ones, and b plus c but not d and e.", "a", "b and c"]
IMAGE_PATH = factories.ROOT / "docs/pictures/coffee.jpg"


@pytest.fixture
def grounder_class():
    pytest.importorskip("onnxruntime")
    from examples.serve_onnx import Grounder

    return Grounder


def compare_predictions(predictor, grounder, directory, sizes):
    """Assert that both predict the same for each image size. Returns the box counts."""
    box_counts, path = [], directory / "image.png"
    for size in sizes:
        Image.fromarray(factories.build_image(*size).permute(1, 2, 0).numpy()).save(path)
        for expressions in (EXPRESSIONS, EXPRESSIONS[:1]):
            pairs = zip(predictor(path, expressions), grounder(path, expressions), strict=True)
            for expected, actual in pairs:
                order = np.argsort(-actual["scores"])
                assert actual["scores"][order] == pytest.approx(expected.scores.numpy(), abs=1e-4)
                boxes = expected.pred_boxes.tensor.numpy()
                assert actual["boxes"][order] == pytest.approx(boxes, abs=0.05)
                assert ("masks" in actual) == expected.has("pred_masks")
                if expected.has("pred_masks"):
                    masks = np.array(actual["masks"]).reshape(-1, *size)[order]
                    assert (masks != expected.pred_masks.numpy()).sum() <= 0.002 * masks.size
                box_counts.append(len(expected))
    return box_counts


@pytest.mark.parametrize(
    ("source", "has_masks", "has_regions"),
    [(source, True, False) for source in factories.TOKEN_SOURCE_SETTINGS]
    + [("proposed", False, False), ("proposed with all options", True, True)],
)
def test_graphs_equal_the_predictor_at_other_sizes(
    source, has_masks, has_regions, grounder_class, siglip_directory, tmp_path
):
    settings = {"RECANT.THRESHOLD": 0, "TEST.DETECTIONS_PER_IMAGE": 5}
    if has_regions:
        settings |= {"RECANT.REGIONS.PRETRAINED": siglip_directory}
    predictor = Predictor(factories.build_config(source))
    predictor.model = factories.build_small_model(source, has_masks, settings).eval()
    export_onnx(predictor.cfg, predictor.model, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(list_onnx_files(predictor.model))
    grounder = grounder_class(tmp_path)
    assert min(compare_predictions(predictor, grounder, tmp_path, [(100, 150), (200, 70)])) > 0
    with pytest.raises(ValueError, match="tokens"):
        grounder(IMAGE_PATH, ["a " * 200])


def test_starter_graphs_equal_the_predictor(grounder_class, tmp_path):
    main(["export", "--model", "starter", "--threshold", "0.05", "--output", str(tmp_path)])
    predictor = Predictor.load("starter", threshold=0.05, precision="fp32")
    grounder = grounder_class(tmp_path)
    compare_predictions(predictor, grounder, tmp_path, [(90, 300)])
    [expected], [actual] = (predict(IMAGE_PATH, ["the spoon"]) for predict in (predictor, grounder))
    assert actual["scores"].max() == pytest.approx(expected.scores[0].item(), abs=1e-4)


@pytest.mark.usefixtures("grounder_class")
def test_example_runs_without_torch_and_returns_no_target(trained_run, tmp_path):
    main(["export", "--model", str(trained_run), "--threshold", "1", "--output", str(tmp_path)])
    code = "import runpy, sys; sys.modules['torch'] = None; sys.argv.pop(0); "
    code += "runpy.run_path(sys.argv[0], run_name='__main__')"
    arguments = [factories.ROOT / "examples/serve_onnx.py", tmp_path, IMAGE_PATH, "a cat"]
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert output == "a cat [] []\n"


def test_export_without_masks_or_onnxruntime(trained_run, tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    main(["export", "--model", str(trained_run), "--no-masks", "--output", str(tmp_path)])
    graph_model = onnx.load(tmp_path / "expressions.onnx")
    onnx.checker.check_model(graph_model)
    assert [value.name for value in graph_model.graph.output] == ["pred_boxes", "scores", "valid"]
    image_outputs = onnx.load(tmp_path / "photo.onnx").graph.output
    assert [value.name for value in image_outputs] == ["visual"]


def test_phrase_graph_stores_siglip_weights_as_initializers(siglip_directory, tmp_path):
    """As constants they are copied, which takes SigLIP 2 past protobuf's 2 GiB limit."""
    onnx = pytest.importorskip("onnx")
    model = factories.build_small_model(
        "proposed", settings={"RECANT.REGIONS.PRETRAINED": siglip_directory}
    )
    export_onnx(model.config, model.eval(), tmp_path)
    initializers = onnx.load(tmp_path / "phrases.onnx").graph.initializer
    assert "text_model.embeddings.token_embedding.weight" in {x.name for x in initializers}


def test_export_does_not_overwrite_the_checkpoint(trained_run, tmp_path):
    checkpoint_path = shutil.copy(trained_run / "model_final.pth", tmp_path)
    (tmp_path / "photo.onnx").symlink_to(checkpoint_path)
    with pytest.raises(SystemExit, match="also an input"):
        main(["export", "--model", checkpoint_path, "--output", str(tmp_path)])

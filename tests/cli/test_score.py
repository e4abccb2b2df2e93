import json
import subprocess
import sys

import pytest

from recant_d2.cli.main import main
from tests import formats
from tests.evaluation_factories import make_prediction


@pytest.fixture
def arguments(tmp_path):
    rows = [make_prediction(id) for id in range(100, 106)]
    rows[2] = make_prediction(102, formats.get_xyxy_box(formats.DOG), scores=[0.6], masks=True)
    predictions = formats.write_rows(tmp_path / "predictions.jsonl", rows)
    return ["--dataset", formats.write_grefcoco_json(tmp_path), predictions]


def test_metrics_match_official_evaluators(shared_data, capsys):
    predictions = shared_data / "scored" / "predictions.jsonl"
    main(["score", "--dataset", f"{shared_data}/photo-masks:val", str(predictions), "--json"])
    results = json.loads(capsys.readouterr().out)
    expected = json.loads(predictions.with_name("expected.json").read_text())
    for task, metrics in expected.items():
        assert {name: results[task][name] for name in metrics} == pytest.approx(metrics, abs=1e-3)


def test_json_option_prints_only_json(arguments, capsys):
    main(["score", *arguments, "--json", "--sweep", "--coco-ap", "--rela-size", "--threshold=.6"])
    results = json.loads(capsys.readouterr().out)
    assert results["grec"]["Pr"] == results["grec@0.6"]["Pr"] == pytest.approx(100 / 3)
    assert results["grec@0.7"]["Pr"] == pytest.approx(100 / 6)
    assert {"gres", "bbox"} < results.keys()


def test_tables_include_release_and_no_target_baseline(arguments, capsys):
    main(["score", *arguments, "--sweep"])
    stdout = capsys.readouterr().out
    assert all(
        expected_text in stdout
        for expected_text in ("of gRefCOCO", "Pr_nothing", "16.67", "3+", "0.95")
    )


def test_predictions_for_another_split_are_rejected(arguments):
    arguments[1] = arguments[1].replace(":train", ":val")
    with pytest.raises(SystemExit, match=r"1 missing \(106\); 6 unknown \(100, .* and 1 more"):
        main(["score", *arguments])


def test_commands_without_model_do_not_import_torch(arguments, tmp_path):
    commands = [
        ["score", *arguments],
        ["report", *arguments, "--output", str(tmp_path / "report.html")],
        ["inspect", arguments[1], "--tokenizer", str(tmp_path)],
    ]
    script = f"""
import contextlib, sys
from recant_d2.cli.main import main
for command in {commands}:
    main(command)
for command in ([], ["score"], ["inspect"], ["report"]):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
print({{"torch", "detectron2", "transformers"}} & set(sys.modules))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert stdout.splitlines()[-1] == "set()"

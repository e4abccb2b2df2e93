"""In-process training commands."""

import json

import pytest
import torch

from recant_d2.cli.main import main
from tests import factories


def train(*arguments, **options):
    """Run `recant train` with the arguments of `factories.build_train_arguments`."""
    main(["train", *factories.build_train_arguments(*arguments, **options)])


def evaluate(output_directory, dataset, settings=None, flags=()):
    """Run `--eval-only` with the shapes config and no model overrides, and return the results."""
    own = {"OUTPUT_DIR": output_directory, "DATASETS.TEST": (dataset,), "MODEL.DEVICE": "cpu"}
    overrides = factories.to_overrides(own | (settings or {}))
    main(["train", "--config-file", "quick/shapes.yaml", "--eval-only", *flags, *overrides])
    return read_results(output_directory)[dataset]


def get_exit_message(command, *arguments, **options):
    with pytest.raises(SystemExit) as exit_info:
        command(*arguments, **options)
    return str(exit_info.value)


def read_results(output_directory):
    return json.loads((output_directory / "results.json").read_text())


def read_predictions(output_directory):
    [path] = output_directory.glob("inference/*/predictions.jsonl")
    return path.read_text()


def assert_same_weights(actual_directory, expected_directory, name="model_final.pth"):
    actual = factories.read_model_weights(actual_directory, name)
    expected = factories.read_model_weights(expected_directory, name)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)

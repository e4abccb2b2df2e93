"""The built wheel, used from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

from tests import factories


def list_package_files(directory):
    """Return the relative paths of the files under `directory`, following links."""
    return {
        os.path.relpath(os.path.join(parent, name), directory)
        for parent, _, names in os.walk(directory, followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }


def test_wheel_is_complete_and_runs_the_demo_and_the_starter(tmp_path, shapes_file):
    source_directory, site_directory = tmp_path / "source", tmp_path / "site"
    for name in ("recant_d2", "configs"):
        shutil.copytree(factories.ROOT / name, source_directory / name, symlinks=True)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(factories.ROOT / name, source_directory)

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site_directory)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, source_directory)  # via sdist
    [wheel_path] = tmp_path.glob("*.whl")
    run_python("-m", "pip", "install", "--no-deps", "--target", site_directory, wheel_path)
    module_path = run_python("-c", "import recant_d2; print(recant_d2.__file__)")
    assert module_path.startswith(str(site_directory))
    expected_files = list_package_files(source_directory / "recant_d2")
    assert list_package_files(site_directory / "recant_d2") == expected_files

    executable = site_directory / "bin/recant"
    run_python(executable, "demo", "SOLVER.MAX_ITER", 2, "DATASETS.TRAIN", (shapes_file,))
    assert (tmp_path / "output/demo/model_final.pth").is_file()
    image_path = factories.ROOT / "docs/pictures/coffee.jpg"
    output = run_python(executable, "predict", "--model=starter", image_path, "the spoon", "--json")
    assert [len(row["boxes"]) for row in json.loads(output)] == [1]

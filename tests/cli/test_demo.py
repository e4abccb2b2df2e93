import shlex

from PIL import Image

from recant_d2.cli.main import main


def test_demo_runs_twice_and_prints_a_working_command(tmp_path, shapes_file, capsys):
    overrides = ["SOLVER.MAX_ITER", "3", "DATASETS.TRAIN", str((shapes_file,))]
    overrides += ["DATASETS.TEST", str((shapes_file,))]
    for _ in range(2):
        main(["demo", "--output", str(tmp_path), *overrides])
    printed = capsys.readouterr()
    assert "Always predicting no target scores 25.0%" in printed.out
    assert "3/3" in printed.err
    for directory in (tmp_path, tmp_path / "2"):
        assert (directory / "model_final.pth").is_file()
        assert Image.open(directory / "answers.png").width > 3 * 512
    main(shlex.split(printed.out.splitlines()[-1])[1:])
    assert (tmp_path / "2" / "mine.png").is_file()

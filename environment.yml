# `make env` builds this in .conda/. With conda or mamba: `conda env create -f environment.yml`.
name: recant-d2
channels:
  - conda-forge
dependencies:
  # Python is not pinned. `make env` selects the newest version that Detectron2 has a build for.
  - detectron2
  # MKL: the generic CPU build runs bf16 attention several times slower.
  # 2.6: before it, loading a checkpoint with `weights_only` can run code (CVE-2025-32434).
  # With an NVIDIA driver, `make env` restricts the build to `cuda*mkl*`.
  - pytorch >=2.6 *mkl*
  - torchvision
  - pip
  # transformers, scipy and the other dependencies of setup.py, at their latest releases.
  - pip:
      - pillow >=13  # PyPI's build decodes AVIF
      - --editable .[app,export,visualizer,dev]

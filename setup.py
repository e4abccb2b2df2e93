from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="recant-d2",
    version="0.2.0",
    description="Generalized referring expression comprehension for Detectron2",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",  # the Python of conda-forge's CUDA build of Detectron2
    packages=find_packages(include=["recant_d2*"]),
    # recant_d2/configs is a link to configs/, so the wheel contains every config.
    package_data={
        "recant_d2": [
            "configs/**/*.yaml",
            "configs/**/*.py",
            "**/*.html",
            "**/*.css",
            "**/*.js",
            "*.safetensors",
            "py.typed",
        ]
    },
    # Detectron2 is not on PyPI, so it cannot be listed: see docs/installing.md.
    install_requires=[
        "fvcore",
        "huggingface_hub",
        "msgspec",
        "pillow>=11.3",  # its wheels decode AVIF
        "pluralizer>=2",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "scipy",
        "tabulate",
        "tokenizers",
        "torch>=2.6,<2.16",  # 2.16 drops torch.jit.script, which fvcore calls on import
        "tqdm",
        "transformers>=5",
        "wrapt",
    ],
    extras_require={
        "app": ["python-multipart", "starlette>=1", "uvicorn"],
        "export": ["onnx"],
        "visualizer": ["opencv-python-headless"],  # imported by Detectron2's Visualizer
        "dev": [
            "build",
            "filelock",
            "import-linter",
            "mypy",
            "onnxruntime; python_version < '3.15'",
            "playwright",
            "pytest>=9",
            "pytest-xdist",
            "ruff",
            "timm",
        ],
    },
    entry_points={"console_scripts": ["recant = recant_d2.cli.main:main"]},
)

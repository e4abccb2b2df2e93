"""Build the conda environment of environment.yml with py-rattler, so that conda is not needed."""

import asyncio
import os
import sys
from pathlib import Path

import yaml
from rattler import RepoDataRecord, VirtualPackage, install, solve
from rattler.exceptions import SolverError

PYTHON_VERSIONS = ("3.15", "3.14", "3.13", "3.12", "3.11")
NO_CUDA_BUILD_MESSAGE = """\
This machine has an NVIDIA driver, but conda-forge has no compatible CUDA build of Detectron2:

{error}

Install PyTorch with pip and build Detectron2 from source (docs/installing.md),
or request the CPU build with `make env DEVICE=cpu`."""


def get_package_specs(dependencies: list[str | dict], use_cuda: bool) -> list[str]:
    """Return the conda specs with an explicit PyTorch build: the solver falls back to the CPU."""
    build = "cuda*mkl*" if use_cuda else "cpu*mkl*"
    return [spec.replace("*mkl*", build) for spec in dependencies if isinstance(spec, str)]


async def solve_with_newest_python(channels: list[str], specs: list[str]) -> list[RepoDataRecord]:
    """Solve for the newest Python that has a solution. Unconstrained, the solver favors PyTorch."""
    for version in PYTHON_VERSIONS:
        try:
            return await solve(
                channels, [f"python {version}.*", *specs], virtual_packages=VirtualPackage.detect()
            )
        except SolverError as error:
            last_error = error
    raise last_error


async def create_environment(prefix: str) -> None:
    """Install the environment in the directory `prefix`."""
    environment = yaml.safe_load((Path(__file__).parents[1] / "environment.yml").read_text())
    virtual_names = {package.into_generic().name.normalized for package in VirtualPackage.detect()}
    use_cuda = "__cuda" in virtual_names and os.environ.get("DEVICE") != "cpu"
    print(f"Building the {'CUDA' if use_cuda else 'CPU'} environment in {prefix}", flush=True)
    specs = get_package_specs(environment["dependencies"], use_cuda)
    try:
        packages = await solve_with_newest_python(environment["channels"], specs)
    except SolverError as error:
        sys.exit(NO_CUDA_BUILD_MESSAGE.format(error=error) if use_cuda else str(error))
    await install(packages, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create_environment(os.path.abspath(sys.argv[1])))

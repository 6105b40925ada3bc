"""The parts of the build that pyproject.toml cannot state: the Rust core, its toolchain, and the demo model."""

import os
import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools_rust import RustExtension, build_rust

# A build does not have the project's folder on its import path.
toolchain = runpy.run_path("tools/toolchain.py")


class BuildPackages(build_py):
    def run(self) -> None:
        if self.editable_mode:
            return
        # setuptools keeps this folder between builds, so a module deleted since the last one would reach the wheel.
        for package in ("rawserve", "rawmodel"):
            shutil.rmtree(Path(self.build_lib, package), ignore_errors=True)
        super().run()
        self.copy_file("models/demo/demo.onnx", str(Path(self.build_lib, "rawserve/demo.onnx")))


class BuildCore(build_rust):
    def run(self) -> None:
        toolchain["activate"]()
        self.cargo = os.environ.get("CARGO", "cargo")  # The base class read it before the toolchain was chosen.
        super().run()


class BuildStableWheel(bdist_wheel):
    """Sets abi3 as a default, since an editable install drops the option and would give the core a second name."""

    def initialize_options(self) -> None:
        super().initialize_options()
        self.py_limited_api = "cp311"


setup(
    cmdclass={"bdist_wheel": BuildStableWheel, "build_py": BuildPackages, "build_rust": BuildCore},
    # Without debug=False, an editable install is not optimised.
    rust_extensions=[
        RustExtension("rawserve._core", "service/core/Cargo.toml", cargo_manifest_args=["--locked"], debug=False)
    ],
    setup_requires=["puccinialin>=0.1.14"] if toolchain["find"]() is None else [],
)

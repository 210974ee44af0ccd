"""The one thing that pyproject.toml cannot say: the folder `suites` ships inside the package."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["wfverify*"]), "wfverify.suites"], package_dir={"wfverify.suites": "suites"})

"""Hands the dependency lists in settings.ini to setuptools. All else is in pyproject.toml."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

settings = ConfigParser()
settings.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
lists = {name: value.strip().splitlines() for name, value in settings["dependencies"].items()}
setup(install_requires=lists.pop("run"), extras_require=lists)

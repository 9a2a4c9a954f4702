"""Install each code folder as ``ttport.<folder>``.

A top-level ``models`` package would hide tt-metal's own, which port authors have on their path.
"""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = [marker.parent.name for marker in Path().glob("*/py.typed")]

setup(
    packages=[f"ttport.{name}" for name in find_packages(include=[f"{folder}*" for folder in FOLDERS])],
    package_dir={f"ttport.{folder}": folder for folder in FOLDERS},
    package_data={"": ["py.typed", "*.json", "templates/**", "recordings/*/*"]},
)

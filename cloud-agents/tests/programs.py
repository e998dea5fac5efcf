"""Tests that need a program which not every machine has."""

import os
import shutil

import pytest


def needs(program):
    """Skips the test without it, except in CI, where the test then fails."""
    missing = not shutil.which(program) and os.environ.get("CI") != "true"
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")

"""Real models and data from the `shared` folder beside the checkout, which users may not have."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def needs(present, reason):
    """Skip without something that CI must have, where the test then fails instead."""
    return pytest.mark.skipif(not present and not os.environ.get("CI"), reason=reason)


needs_shared = needs(SHARED.is_dir(), "needs the real models and data of ../shared")

import os
from pathlib import Path

import pytest

os.environ["NO_GCE_CHECK"] = "true"  # or Google's libraries ask a cloud metadata address for credentials
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # or gcsfs asks for a bucket's layout by gRPC
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

REPOSITORY = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets. CI must have it; elsewhere the tests that need it are skipped."""
    folder = os.environ.get("REFIT_DATA")
    if not folder or not os.path.isdir(folder):
        reason = "REFIT_DATA names no folder of real data sets; see docs/contributing.md"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return Path(folder).resolve()

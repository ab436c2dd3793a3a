from tests.data.conftest import read  # noqa: F401
from tests.s3.conftest import bucket  # noqa: F401

import os
import tempfile

import ml_dtypes  # noqa: F401 (NumPy then knows bfloat16)
import pytest
from hypothesis import HealthCheck, settings

# Check the module after every pass, the bounds of every kernel access on `bytecode`, and the heap after every call.
os.environ["BATONVM_VERIFY"] = "1"
_cache = tempfile.TemporaryDirectory()  # not the user's own, and not that of an earlier run
os.environ["BATONVM_CACHE"] = _cache.name

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["debug", "bytecode", "vm"])
def executor(request):
    return request.param

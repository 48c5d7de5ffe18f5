from tests.safety.conftest import build, pool, rendered  # noqa: F401

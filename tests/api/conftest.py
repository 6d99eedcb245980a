from tests.export.conftest import announced, announcer, counted  # noqa: F401

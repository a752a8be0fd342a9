import pytest


@pytest.fixture(scope="module", params=["sqlite", "postgresql", "valkey"])
def stores(request):
    """Gives the settings for a new database."""

    def settings():
        if request.param == "sqlite":
            return {}
        valkey = {"redis_url": request.getfixturevalue("valkey").url} if request.param == "valkey" else {}
        return {"database_url": request.getfixturevalue("postgresql").new_database(), **valkey}

    return settings

import pytest


@pytest.fixture(autouse=True)
def own_cache_of_ports(monkeypatch, tmp_path):
    monkeypatch.setattr("ttport.models.imported.files.platformdirs.user_cache_path", lambda _: tmp_path / "cache")

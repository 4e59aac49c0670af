import pytest


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves text or bytes in the working folder, so that errors show a short name."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="f.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save

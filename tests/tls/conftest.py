import pytest

from harness.certificates import Identity, self_signed


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Identity:
    return self_signed(tmp_path_factory.mktemp("certificates"), "authority")


@pytest.fixture(scope="module")
def own(authority: Identity) -> Identity:
    return authority.issue("pavo")

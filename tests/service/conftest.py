import os
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import BUILD
from harness.namespace import Namespace, NotPermitted
from service.host import Host


@pytest.fixture(scope="session")
def package(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("package")
    uncompressed = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    subprocess.run([BUILD.parent / "ci/package.sh", folder], env=uncompressed, check=True)
    [package] = folder.glob("pavo_*_amd64.deb")
    return package


@pytest.fixture
def host(namespace: Namespace, package: Path) -> Iterator[Host]:
    """It has the package, which nothing has started."""
    try:
        host = Host(namespace)
    except NotPermitted as error:
        pytest.skip(f"cannot make a machine to install on: {error}")
    with closing(host):
        host.run('dpkg --install "$PACKAGE"', PACKAGE=package)
        yield host
        print(host.log)

"""A machine to install the package on: this one's files under an overlay, with processes and a network of its own."""

import os
import subprocess
from pathlib import Path

from harness.client import Client
from harness.namespace import Namespace, NotPermitted
from harness.waiting import PATIENCE_SECONDS

# It ends with its standard input, and takes every process along. Until then it reaps those that are left to it,
# which it would not if its last command were `cat`, since bash would become that.
_INIT = """
set -e
mount -t tmpfs scratch /run
for folder in etc usr var; do
  mkdir -p /run/upper/$folder /run/work/$folder
  mount -t overlay overlay -o lowerdir=/$folder,upperdir=/run/upper/$folder,workdir=/run/work/$folder /$folder
done
install "$0" /usr/local/sbin/systemctl
echo up
cat
exit
"""
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Host:
    def __init__(self, network: Namespace) -> None:
        if os.geteuid() != 0:
            raise NotPermitted("only root can have several users in a namespace")
        if Path("/var/lib/pavo").exists():
            raise NotPermitted("this machine has the service itself, whose data no test may come near")
        self.network = network
        apart = ("unshare", "--mount", "--propagation=private", "--pid", "--kill-child", "--mount-proc")
        self._init = subprocess.Popen(
            [*network.enter, *apart, "bash", "-c", _INIT, Path(__file__).with_name("systemctl.sh")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert self._init.stdout
        if (line := self._init.stdout.readline().strip()) != "up":
            self.close()
            raise NotPermitted(line)
        spaces = f"/proc/{self._init.pid}/ns"
        self.enter = (*network.enter, f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children")

    def run(self, script: str, **variables: str | Path) -> str:
        """It must succeed."""
        result = subprocess.run(
            [*self.enter, "sh", "-ec", script],
            env={"PATH": _PATH, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_SECONDS,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}\n{self.log}"
        return result.stdout

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self._init.pid}/root{inside}")

    @property
    def log(self) -> str:
        """What the service has printed."""
        log = self.path("/run/pavo.log")
        return log.read_text() if log.exists() else ""

    def connect(self) -> Client:
        return self.network.connect("127.0.0.1")

    def close(self) -> None:
        self._init.communicate()

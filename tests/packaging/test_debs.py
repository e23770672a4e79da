# SPDX-License-Identifier: MIT
"""The Debian packages, installed and purged in the lab."""

import json
from pathlib import Path

import pytest

from tests.support import eventually, run

ROOT = Path(__file__).parents[2]
TRACES = [
    "/etc/seimi",
    "/usr/bin/seimictl",
    "/usr/lib/seimi",
    "/usr/src/seimi-0.1.0",
    "/var/lib/dkms/seimi",
    "/var/lib/seimi",
]
SERVER = """
#include <unistd.h>
__attribute__((noipa)) void serve(void) { usleep(10000); }
int main(int argc, char **argv) { do serve(); while (argc > 1); }
"""

pytestmark = pytest.mark.lab("own")


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    return run(ROOT / "scripts/build-debs", tmp_path_factory.mktemp("debs"), timeout=600).stdout


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("headers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_packages_install_migrate_a_server_and_purge(packages, headers, boot_lab, tmp_path):
    """With the kernel's headers DKMS compiles the module, which takes minutes under emulation."""
    machine = boot_lab(fresh=True, module=False)
    modules = Path("/usr/lib/modules", machine.kernel.release)
    machine.run("groupdel", "seimi")
    machine.run("rm", modules)
    machine.run("mkdir", modules)
    if headers:
        machine.run("ln", "-s", machine.kernel.headers, modules / "build")

    machine.run("dpkg", "--force-unsafe-io", "--install", *packages.splitlines(), timeout=2000)
    machine.run("getent", "group", "seimi")
    assert "seimi/0.1.0" in machine.run("dkms", "status").stdout
    assert "enabled" in machine.run("systemctl", "is-enabled", "seimid").stdout
    if headers:
        machine.run("modprobe", "seimi")
    else:
        machine.load_module()

    server = tmp_path / "server"
    source = tmp_path / "server.c"
    source.write_text(SERVER)
    machine.run("/usr/bin/seimi-cc", "--seimi-gate-all", "-O2", source, "-o", server)

    def stints():
        done = machine.run("/usr/bin/seimictl", "status", "server", "--json", status=None)
        return json.loads(done.stdout)["servers"][0]["stints"] if done.stdout else None

    with machine.start(server, "for ever"), machine.start("/usr/bin/seimid"):
        eventually(lambda: stints() == 0, timeout=180)
        machine.run("/usr/bin/seimictl", "migrate", "server", "gr0")
        eventually(stints)

    eventually(lambda: machine.run("rmmod", "seimi", status=None).returncode == 0)
    purge = machine.run("dpkg", "--purge", "seimi-dkms", "seimi", timeout=600)
    assert "warning" not in purge.stderr
    assert machine.run("ls", "-d", *TRACES, status=None).stdout == ""
    assert machine.run("find", modules, "-name", "seimi*").stdout == ""
    machine.run(server)

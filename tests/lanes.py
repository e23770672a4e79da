# SPDX-License-Identifier: MIT
"""The order of the tests, and their split between two workers.

One worker takes all that boots a machine, and the other takes the rest. The first is the longer
job, so its tests are sorted by the machine that `@pytest.mark.lab(NAME)` names, to save boots.
"""

import pytest

# Bochs is last, so that the other worker has built it by then.
MACHINES = ["default", "6.12", "keyless", "own", "intel"]


def machine_of(item):
    """One of MACHINES, or None for a test that stays on the host."""
    marks = list(item.iter_markers("lab"))
    if not marks:
        assert not {"boot_lab", "empty_lab"} & {*item.fixturenames}, f"mark {item.nodeid} as lab"
        return None
    return next((mark.args[0] for mark in marks if mark.args), "default")


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the groups in this hook too
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [None, *MACHINES].index(machine_of(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("lab" if machine_of(item) else item.path.stem))

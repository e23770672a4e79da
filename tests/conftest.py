# SPDX-License-Identifier: MIT
import os
import sys
from pathlib import Path

# Tests call the commands by name, as users do.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

pytest_plugins = ["tests.lanes", "tests.machines"]

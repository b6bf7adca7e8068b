"""What each rank of `singa launch` runs: it joins the job first, so any failure ends them all.

The one argument is JSON: a script, or null for the `singa` command, and then its arguments.
"""

import json
import os
import runpy
import sys

from singa.dist._world import world

if __name__ == "__main__":
    script, *arguments = json.loads(sys.argv[1])
    sys.argv = [script or "singa", *arguments]
    world()
    if script is None:
        runpy.run_module("singa", run_name="__main__")
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        runpy.run_path(script, run_name="__main__")

"""Runs a compiled pipeline under `kfp.local`: `python local_driver.py PIPELINE.yaml FOLDER`.

It imports kfp alone, so it may run in another environment than Refit's.
"""

import sys

from kfp import components, local

if __name__ == "__main__":
    package, artifacts = sys.argv[1:]
    # kfp.local puts this in place of every "python3" in a step's arguments, even in users' paths. Let PATH decide.
    sys.executable = "python3"
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root=artifacts)
    components.load_component_from_file(package)()

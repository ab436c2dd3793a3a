"""Usage, in a pod: kfp_launcher.py COMMAND...

Stands in for KFP's launcher. It downloads a step's inputs, runs the step, uploads its outputs and prints its reply.
"""

import json
import subprocess
import sys
from pathlib import Path

import s3fs


def artifacts(side):
    uris = [listed["artifacts"][0]["uri"] for listed in side.get("artifacts", {}).values()]
    return [(uri.removeprefix("s3://"), Path(uri.replace("s3://", "/s3/"))) for uri in uris]


command, bucket = sys.argv[1:], s3fs.S3FileSystem()
call = json.loads(command[command.index("--executor_input") + 1])
for key, path in artifacts(call["inputs"]):
    for file in bucket.find(f"{key}/"):
        Path("/s3", file).parent.mkdir(parents=True, exist_ok=True)
        bucket.get_file(file, path / Path(file).relative_to(key))
if code := subprocess.run(command).returncode:
    sys.exit(code)
for _, path in artifacts(call["outputs"]):
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        bucket.put_file(str(file), str(file.relative_to("/s3")))
print(json.dumps(json.loads(Path(call["outputs"]["outputFile"]).read_text())))

"""Temporary folders of living and of killed runs."""

import shutil
import subprocess
import sys
from pathlib import Path

from avshards.core.scratch import scratch_folder

RUN = """
import sys
from avshards.core.scratch import scratch_folder

with scratch_folder("ray", sys.argv[1]) as folder:
    (folder / "log").write_text("work")
    print(folder, flush=True)
    sys.stdin.read()
"""


def test_a_later_run_clears_the_folder_of_a_killed_run_and_no_other(tmp_path):
    def left_after_a_run():
        with scratch_folder("ray", str(tmp_path)):
            pass
        return set(tmp_path.iterdir())

    owners = {"ray": None, "ray-just-begun": "", "ray-elsewhere": "another-host\nray-elsewhere"}
    for name, host in owners.items():
        (tmp_path / name).mkdir()
        if host is not None:
            (tmp_path / name / ".avshards-owner").write_text(host)
    others = set(tmp_path.iterdir())

    with subprocess.Popen([sys.executable, "-c", RUN, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        folder = Path(run.stdout.readline().decode().strip())
        assert left_after_a_run() == others | {folder}
        assert (folder / "log").read_text() == "work"
        run.kill()
    kept_by_user = shutil.copytree(folder, tmp_path / "ray-logs")
    assert left_after_a_run() == others | {kept_by_user}

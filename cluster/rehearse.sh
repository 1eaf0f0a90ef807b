#!/usr/bin/env bash
# Usage: cluster/rehearse.sh
# Starts cluster/machines.yaml on this machine with `ray up`, and builds a cache in each of three ways: `ray submit`,
# `ray job submit` and `--address`. Everything runs in network, process and mount namespaces of its own, with a
# throw-away home and keys, so nothing can be reached, `ray stop` sees no other Ray, and nothing outlives the script.
# Needs root, iproute2, openssh-server, openssh-client and rsync, and avshards' environment active, with Ray 2.61+.
set -euo pipefail
if [ $$ != 1 ]; then
  exec unshare --net --pid --fork --mount --mount-proc --kill-child "$0"
fi
cluster=$(cd "$(dirname "$0")" && pwd)
ip link set lo up
mount -t tmpfs none /run
mkdir -p /run/sshd /run/home/.ssh
export HOME=/run/home
cd "$HOME"

# sshd finds the home in /etc/passwd, and the launcher's commands run in a login shell.
awk -F: -v OFS=: -v home="$HOME" '$3 == 0 { $2 = "*"; $6 = home; $7 = "/bin/bash" } 1' /etc/passwd >passwd
mount --bind passwd /etc/passwd
cat >.profile <<PROFILE
export PATH="$PATH" RAY_TMPDIR=/run AWS_EC2_METADATA_DISABLED=true
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
PROFILE
# shellcheck source=/dev/null
. ./.profile
touch .bashrc
echo '{}' >ray_bootstrap_config.yaml
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
cp .ssh/id_ed25519.pub .ssh/authorized_keys
/usr/sbin/sshd -f /dev/null -h "$HOME/host_key" -o ListenAddress=127.0.0.1 -o StrictModes=no -o PasswordAuthentication=no

# The shipped file, but for the addresses, the user and the installation.
python - "$cluster/machines.yaml" <<'PYTHON'
import sys
from pathlib import Path

import yaml
from avshards.pipeline.toy.dataset import generate_dataset

config = yaml.safe_load(Path(sys.argv[1]).read_text())
config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
config["auth"]["ssh_user"] = "root"
Path("cluster.yaml").write_text(yaml.safe_dump(config | {"file_mounts": {}, "setup_commands": []}))
generate_dataset("videos", people=2, seconds=0.5, cropped=True)
PYTHON

ray up --yes --no-config-cache cluster.yaml
source=$HOME/videos/videos.csv
ray submit --no-config-cache cluster.yaml "$cluster/job.py" -- "$source" "$HOME/submit" --cropped
ray job submit --address http://127.0.0.1:8265 -- avshards preprocess "$source" "$HOME/job submit" --cropped
avshards preprocess "$source" address --cropped --address 127.0.0.1:6379

# Each build must have joined this cluster, not started a Ray of its own.
python <<'PYTHON'
from avshards.pipeline import open_cache, verify
from ray.util.state import list_tasks

videos = 0
for cache in ("submit", "job submit", "address"):
    statuses = open_cache(cache).manifest["status"].to_pylist()
    assert set(statuses) == {"ok"} and verify(cache).damage == [], cache
    videos += len(statuses)
ran = list_tasks("http://127.0.0.1:8265", limit=1000)
ran = [task for task in ran if task.name.endswith("video_task")]
assert len(ran) == videos, f"the cluster ran {len(ran)} of {videos} videos"
print(f"The cluster built three caches of {videos // 3} videos.")
PYTHON

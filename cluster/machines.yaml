# Ray on machines of your own, reached by ssh. Each needs rsync and Python 3.11 or later with venv, the same
# down to the patch level.
# `ray up` needs Ray 2.61 or later where you run it, for `auth_mode`; the nodes get the Ray of constraints.txt.
# Set the addresses and the user; then, from the checkout:
#
#   pip wheel --no-deps --wheel-dir dist .
#   ray up cluster/machines.yaml
#   ray submit cluster/machines.yaml cluster/job.py -- /shared/videos /shared/cache
cluster_name: avshards
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/avshards-install/dist: dist
  ~/avshards-install/constraints.txt: constraints.txt

# A rebuilt wheel may keep its version, so it is installed by force.
setup_commands:
  - python3 -m venv ~/avshards-venv
  - ~/avshards-venv/bin/pip install --constraint ~/avshards-install/constraints.txt ~/avshards-install/dist/*.whl
  - ~/avshards-venv/bin/pip install --force-reinstall --no-deps ~/avshards-install/dist/*.whl
  - grep -q avshards-venv ~/.bashrc || echo 'export PATH=~/avshards-venv/bin:$PATH' >> ~/.bashrc

# `ray stop` ends every Ray process of this user on the machine, other clusters' included.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379

# Ray on AWS: a small head that only drives, and spot workers that come and go with the work.
# `ray up` needs Ray 2.61 or later where you run it, for `auth_mode`; the nodes get the Ray of constraints.txt.
# Set the region, the image and the instance profile; then, from the checkout:
#
#   pip wheel --no-deps --wheel-dir dist .
#   ray up cluster/aws.yaml
#   ray submit cluster/aws.yaml cluster/job.py -- s3://BUCKET/videos s3://BUCKET/cache
#   ray down cluster/aws.yaml
cluster_name: avshards
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1 # the bucket's
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      <<: &every_node
        ImageId: ami-REPLACE # Ubuntu 24.04 for amd64, in this region
        # Needs the bucket, and for the head the right to start and end instances with this profile.
        # Without one, Ray's workers can reach no bucket.
        IamInstanceProfile: {Name: avshards}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 100, VolumeType: gp3}
      InstanceType: m7i.xlarge
  worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *every_node
      InstanceType: c7a.8xlarge
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/avshards-install/dist: dist
  ~/avshards-install/constraints.txt: constraints.txt

# A rebuilt wheel may keep its version, so it is installed by force.
setup_commands:
  - cloud-init status --wait || true
  - sudo apt-get update && sudo DEBIAN_FRONTEND=noninteractive apt-get install --yes python3-venv
  - python3 -m venv ~/avshards-venv
  - ~/avshards-venv/bin/pip install --constraint ~/avshards-install/constraints.txt ~/avshards-install/dist/*.whl
  - ~/avshards-venv/bin/pip install --force-reinstall --no-deps ~/avshards-install/dist/*.whl
  - grep -q avshards-venv ~/.bashrc || echo 'export PATH=~/avshards-venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - pip install boto3

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379

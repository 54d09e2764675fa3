# AWS: an on-demand GPU head, and one spot worker of 32 cores while a run needs it.
# docs/cloud.md fills in the four REPLACE_ values. This file has not been run on AWS.
cluster_name: vmpo
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node, and creates it if there is none

# One is enough for Ant in lanes. For a slower env raise this, and the worker's max_workers below.
max_workers: 1
upscaling_speed: 8  # with more, start all that a run asks for at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # one zone: unrolls that cross zones are billed by the gigabyte
  cache_stopped_nodes: false  # `ray down` terminates; a stopped machine's disk would go on costing
auth:
  ssh_user: ubuntu

# Ray needs the same Python on every node, so both images are Ubuntu 24.04.
head_node_type: head
available_node_types:
  head:
    # Ray is told of only 4 of the 16 vCPUs, so that samplers leave the rest to the driver and to Ray itself.
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge  # one L4
      ImageId: REPLACE_HEAD_IMAGE
      # Given no group, Ray makes one with SSH open to every address.
      SecurityGroupIds: [REPLACE_SECURITY_GROUP]
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
  worker:
    min_workers: 0
    max_workers: 1
    resources: {CPU: 32}
    node_config:
      InstanceType: c7a.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: REPLACE_WORKER_IMAGE
      SecurityGroupIds: [REPLACE_SECURITY_GROUP]
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 40, VolumeType: gp3, DeleteOnTermination: true}

# Relative to the folder that `ray` is run in: the repository's root.
file_mounts:
  ~/vmpo-source/README.md: README.md
  ~/vmpo-source/constraints.txt: constraints.txt
  ~/vmpo-source/pyproject.toml: pyproject.toml
  ~/vmpo-source/vmpo: vmpo
rsync_exclude: ["**/__pycache__"]

initialization_commands:
  - cloud-init status --wait || true  # a first boot holds apt's locks
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=300 install --yes python3-venv tmux
setup_commands:
  - python3 -m venv ~/vmpo-venv
  # `ray submit` runs whichever `python` it finds after reading ~/.bashrc.
  - grep -qs vmpo-venv ~/.bashrc || echo 'export PATH="$HOME/vmpo-venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands:
  # For learner.compile. The learner never leaves the head.
  - sudo apt-get -o DPkg::Lock::Timeout=300 install --yes g++ python3-dev
  - cd ~/vmpo-source && ~/vmpo-venv/bin/pip install -c constraints.txt '.[cluster,s3]'
  # For the autoscaler. s3fs holds botocore back, and boto3 must match: pip takes minutes to find that out.
  - ~/vmpo-venv/bin/pip install "$(~/vmpo-venv/bin/pip freeze | sed -n 's/^botocore==/boto3==/p')"
worker_setup_commands:
  # Samplers need no CUDA, and without its several gigabytes a new worker joins sooner.
  - >-
    cd ~/vmpo-source && ~/vmpo-venv/bin/pip install -c constraints.txt --no-deps
    --index-url REPLACE_TORCH_CPU_INDEX torch
  - cd ~/vmpo-source && ~/vmpo-venv/bin/pip install -c constraints.txt '.[cluster]'

head_start_ray_commands:
  - ray stop
  # Without the empty URL, Ray would still report that its usage stats are off.
  - >-
    ulimit -n "$(ulimit -Hn)"; RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n "$(ulimit -Hn)"; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

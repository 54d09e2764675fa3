# GCP: an on-demand GPU head, and one spot worker of 32 cores while a run needs it.
# docs/cloud.md fills in the two REPLACE_ values and makes the network. This file has not been run on GCP.
cluster_name: vmpo
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node, and creates it if there is none

# One is enough for Ant in lanes. For a slower env raise this, and the worker's max_workers below.
max_workers: 1
upscaling_speed: 8  # with more, start all that a run asks for at once
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: REPLACE_PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false  # `ray down` deletes; a stopped machine's disk would go on costing
auth:
  ssh_user: ubuntu

# Ray needs the same Python on every node, so both images are Ubuntu 24.04.
head_node_type: head
available_node_types:
  head:
    # Ray is told of only 4 of the 16 vCPUs, so that samplers leave the rest to the driver and to Ray itself.
    resources: {CPU: 4, GPU: 1}
    node_config:
      machineType: g2-standard-16  # one L4
      scheduling: {onHostMaintenance: TERMINATE}  # required of a machine with a GPU
      # A network of its own: a project's default one has SSH open to every address.
      networkInterfaces:
        - subnetwork: regions/us-central1/subnetworks/vmpo
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  worker:
    min_workers: 0
    max_workers: 1
    resources: {CPU: 32}
    node_config:
      machineType: t2d-standard-32
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      networkInterfaces:
        - subnetwork: regions/us-central1/subnetworks/vmpo
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 40
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64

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
  - cd ~/vmpo-source && ~/vmpo-venv/bin/pip install -c constraints.txt '.[cluster,gcs]' google-api-python-client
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

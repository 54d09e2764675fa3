# Machines that you reach by SSH, on a network that you trust. Fill in the REPLACE_ values.
# Each needs rsync, tmux, and the same `python3` (3.11 or later, equal to the patch number) with its venv module.
# For learner.compile, the head and every machine with a GPU also need g++ and Python's headers (python3-dev).
# `ray up` stops any Ray that the user has running there, and adds one line to ~/.bashrc. See docs/cloud.md.
cluster_name: vmpo
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node, and creates it if there is none

provider:
  type: local
  head_ip: REPLACE_HEAD_ADDRESS
  worker_ips: [REPLACE_WORKER_ADDRESS]  # all of them join; Ray finds their CPUs and GPUs
auth:
  ssh_user: REPLACE_USER
  ssh_private_key: ~/.ssh/vmpo  # copied to the head, which logs in to the workers: use a key made for this

# Relative to the folder that `ray` is run in: the repository's root.
file_mounts:
  ~/vmpo-source/README.md: README.md
  ~/vmpo-source/constraints.txt: constraints.txt
  ~/vmpo-source/pyproject.toml: pyproject.toml
  ~/vmpo-source/vmpo: vmpo
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - python3 -m venv ~/vmpo-venv
  # `ray submit` runs whichever `python` it finds after reading ~/.bashrc.
  - grep -qs vmpo-venv ~/.bashrc || echo 'export PATH="$HOME/vmpo-venv/bin:$PATH"' >> ~/.bashrc
  - cd ~/vmpo-source && ~/vmpo-venv/bin/pip install -c constraints.txt '.[cluster]'

head_start_ray_commands:
  - ray stop
  # Ray 2.61's default autoscaler takes the head of such a cluster for terminated, and never starts a worker.
  # Without the empty URL, it would still report that its usage stats are off.
  - >-
    ulimit -n "$(ulimit -Hn)"; RAY_USAGE_STATS_REPORT_URL= RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n "$(ulimit -Hn)"; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

# From the repository's root:
#   docker build -f docker/Dockerfile -t vmpo:cpu .
#   docker build -f docker/Dockerfile -t vmpo:cuda --build-arg TORCH=cuda .
# torch's CUDA wheels bring the CUDA libraries, so both images share one base and one Python, as Ray requires
# of the nodes of a cluster.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# libosmesa6: video with no screen. openssh-client, procps, rsync, tmux: `ray up` and `ray submit`.
# g++ and Python's headers, if the base lacks them: learner.compile.
# tini: passes signals on and reaps Ray's processes. wget: KubeRay's health probes.
# Debian withdraws superseded versions, so pinning these would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libosmesa6 openssh-client procps rsync tini tmux wget \
    && if [ ! -f "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]; then \
        apt-get install --yes --no-install-recommends python3-dev; \
    fi \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/vmpo

# The dependencies come before the source, so that a change to the code rebuilds only the small last layers.
ARG TORCH=cpu
ARG TORCH_CPU_INDEX=""
ARG TORCH_CUDA_INDEX=""
COPY constraints.txt ./
# PyTorch's indexes may lack the pinned versions of torch's dependencies, so the next step installs those.
# hadolint ignore=DL3013
RUN case "${TORCH}" in \
        cpu) index="${TORCH_CPU_INDEX}" ;; \
        cuda) index="${TORCH_CUDA_INDEX}" ;; \
        *) echo "TORCH must be cpu or cuda, not ${TORCH}" >&2; exit 1 ;; \
    esac \
    && pip install --no-cache-dir -c constraints.txt ${index:+--no-deps --index-url "${index}"} torch

ARG EXTRAS=export,gcs,s3,video
COPY pyproject.toml ./
RUN python -c "import sys, tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = [project['optional-dependencies'][name] for name in sys.argv[1].split(',') if name]; \
print(*sum(extras, project['dependencies']), sep='\n')" \
        "cluster,${EXTRAS}" > requirements.txt \
    && pip install --no-cache-dir -c constraints.txt -r requirements.txt

# Ray's autoscaler calls AWS and GCP with these. s3fs holds botocore back, and boto3 must have the same
# version: left to find that out, pip takes minutes.
# hadolint ignore=DL3013
RUN pip freeze > installed.txt \
    && pip install --no-cache-dir -c constraints.txt \
        "boto3$(sed -n 's/^botocore==/==/p' installed.txt)" google-api-python-client

COPY README.md ./
COPY experiments/submit.py ./
COPY vmpo vmpo
RUN pip install --no-cache-dir --no-deps . && pip check

# 1000 is the SSH user's id on Ubuntu's cloud images, and so the owner of the files that `ray up` mounts.
# A folder that is missing when something is mounted on or below it would belong to root.
RUN useradd --create-home --uid 1000 --shell /bin/bash vmpo \
    && install --directory --owner vmpo --group vmpo /home/vmpo/.ray /home/vmpo/runs
ENV HOME=/home/vmpo MUJOCO_GL=osmesa PYTHONUNBUFFERED=1 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# GKE mounts the GPU's driver here and tells no loader of it. Ray, torch and Triton all look along this path.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}
USER 1000:1000
WORKDIR /home/vmpo

ENTRYPOINT ["tini", "--"]
CMD ["vmpo", "--help"]

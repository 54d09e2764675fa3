# A Ray head and two workers on one host, with no port published. See docs/docker.md.
name: vmpo

x-node: &node
  image: vmpo:cpu
  pull_policy: never  # the image is built here; a registry's `vmpo` would be someone else's
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}
  shm_size: 2gb  # holds Ray's object store; Docker's default is 64 MB

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: ray start --block --head --port=6379 --num-cpus=${HEAD_CPUS:-2} --object-store-memory=1500000000
    healthcheck:
      test: [CMD, ray, health-check]
      interval: 10s
      start_period: 60s
    volumes:
      - runs:/home/vmpo/runs

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-2} --object-store-memory=1500000000
    depends_on:
      head:
        condition: service_healthy
    deploy:
      replicas: 2
    restart: on-failure

volumes:
  runs:

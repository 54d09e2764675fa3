# Laid over compose.yaml, gives the head the CUDA image and one GPU. The workers keep the CPU image.
# Train with --learner.device cuda --learner.compile true: see docs/docker.md.
services:
  head:
    image: vmpo:cuda
    build:
      args:
        TORCH: cuda
        TORCH_CUDA_INDEX: ${TORCH_CUDA_INDEX:-}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  worker:
    build:
      context: ..
      dockerfile: docker/Dockerfile

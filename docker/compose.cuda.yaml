# Runs the re-labeller on the GPUs: docker compose -f compose.yaml -f compose.cuda.yaml up
services:
  relabeller:
    build: { target: cuda }
    volumes: [teachers:/teachers]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  teachers:

# DATA=/path/to/data MODEL=name docker compose up --build
# docs/operations.md lists the other variables.
name: ance

x-service: &service
  build: .
  user: ance
  init: true
  restart: on-failure:5 # a limit, because Compose cannot tell a crash from status 2
  stop_grace_period: 60s
  shm_size: 8gb
  volumes:
    - runs:/runs
    - models:/models
    # The long form, since the short one takes a bare name for a volume's. The target keeps a file's suffix.
    - type: bind
      source: ${DATA:-data}
      target: /data/${DATA:-data}
      read_only: true
      bind: { create_host_path: false }
  environment: [HF_TOKEN, HF_HUB_OFFLINE, ANCE_TRUST_REMOTE_CODE, "ANCE_SHARES_GPU=${ANCE_SHARES_GPU:-0}"]

x-health: &health
  interval: 30s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  trainer:
    <<: *service
    command: trainer /runs/${RUN:-main} --data "/data/${DATA:-data}" --model ${MODEL:-sentence-transformers/all-MiniLM-L6-v2} ${OPTIONS:-}
    healthcheck:
      <<: *health
      test: [CMD, ance, health, "/runs/${RUN:-main}", trainer]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${TRAINER_GPU:-0}"], capabilities: [gpu] }

  inferencer:
    <<: *service
    command: inferencer /runs/${RUN:-main}
    healthcheck:
      <<: *health
      test: [CMD, ance, health, "/runs/${RUN:-main}", inferencer]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${INFERENCER_GPU:-1}"], capabilities: [gpu] }

volumes:
  runs:
  models:

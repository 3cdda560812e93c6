# One server on PostgreSQL, for this machine alone. docs/deployment.md says how to start it.
name: taskyard

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: taskyard
      POSTGRES_PASSWORD: ${DB_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed while the database is first set up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, taskyard]
      interval: 2s
      start_period: 1m

  taskyard:
    image: taskyard
    build:
      context: ../..
      dockerfile: docs/deploy/Dockerfile
    # The image is built here. One of that name in a registry would be someone else's.
    pull_policy: build
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      TASKYARD_CONFIG: /etc/taskyard/taskyard.toml
      DB_PASSWORD: ${DB_PASSWORD:?choose a password for the database}
      TASKYARD_TOKEN: ${TASKYARD_TOKEN:?choose the administrator's token}
    ports:
      - 127.0.0.1:50051:50051
    volumes:
      - ./compose.toml:/etc/taskyard/taskyard.toml:ro
      - files:/var/lib/taskyard
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # More than shutdown_delay, shutdown_grace and stop_grace together.
    stop_grace_period: 45s
    healthcheck:
      test: [CMD, taskyard, nodes]
      interval: 10s
      start_period: 1m

volumes:
  postgres:
  files:

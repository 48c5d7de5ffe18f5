# A Prefect server on PostgreSQL, and the scheduled re-labeller. docs/docker.md says what to put in docker/.env.
name: avgaze

x-avgaze: &avgaze
  build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  database:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: &database-password ${DATABASE_PASSWORD:?set DATABASE_PASSWORD in docker/.env}
    volumes: [database:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  prefect:
    <<: *avgaze
    entrypoint: [prefect]
    command: [server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: &login avgaze:${PREFECT_PASSWORD:?set PREFECT_PASSWORD in docker/.env}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/avgaze/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
    ports: ["127.0.0.1:${PREFECT_PORT:-4200}:4200"]
    networks: [default, database]
    depends_on:
      database: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4200/api/ready')"]
      interval: 10s
      start_period: 2m

  relabeller:
    <<: *avgaze
    user: ${CORPUS_OWNER:-1000:1000}
    command:
      - schedule
      - /data/corpus
      - --cron=${CRON:-0 3 * * 0}
      - --timezone=${TIMEZONE:-UTC}
      - --config=/settings/relabel.toml
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *login
    volumes:
      - type: bind
        source: ${CORPUS:?set CORPUS in docker/.env to the corpus's absolute path}
        target: /data/corpus
        bind: { create_host_path: false }
      - type: bind
        source: ${SETTINGS:-./settings}
        target: /settings
        read_only: true
        bind: { create_host_path: false }
    depends_on:
      prefect: { condition: service_healthy }

networks:
  database: { internal: true }

volumes:
  database:

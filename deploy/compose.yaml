# Two nodes of Kiroku on PostgreSQL: see docs/operations.md.
x-node: &node
  image: ${KIROKU_IMAGE:-kiroku}
  build: ..
  environment:
    KIROKU_DATABASE_URL: postgres://kiroku@postgres/kiroku
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    KIROKU_TOKEN: ${KIROKU_TOKEN:?choose the admin token}
    KIROKU_MODEL: ${KIROKU_MODEL:?name a model, such as openai/gpt-6.2-sol}
    OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
    OPENROUTER_API_KEY: ${OPENROUTER_API_KEY:-}
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 20s

# Runs stay with the machine that has their workspace, so each node's name must outlast its container.
services:
  kiroku:
    <<: *node
    hostname: kiroku
    ports:
      - 127.0.0.1:${KIROKU_PORT-8742}:8742
    volumes:
      - home:/data

  kiroku-2:
    <<: *node
    hostname: kiroku-2
    ports:
      - 127.0.0.1:${KIROKU_PORT_2-8743}:8742
    volumes:
      - home-2:/data

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: kiroku
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=kiroku]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  home:
  home-2:
  database:

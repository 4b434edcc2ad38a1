# Kiroku on PostgreSQL: see docs/operations.md.
services:
  kiroku:
    build: ..
    # Runs stay with the machine that has their workspace, so its name must outlast the container.
    hostname: kiroku
    environment:
      KIROKU_DATABASE_URL: postgres://kiroku@postgres/kiroku
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      KIROKU_TOKEN: ${KIROKU_TOKEN:?choose the admin token}
      KIROKU_MODEL: ${KIROKU_MODEL:?name a model, such as openai/gpt-6.2-sol}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
      OPENROUTER_API_KEY: ${OPENROUTER_API_KEY:-}
    ports:
      - 127.0.0.1:8742:8742
    volumes:
      - home:/data
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 20s

  postgres:
    image: postgres:17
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
  database:

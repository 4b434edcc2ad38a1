# As much of Docker's postgres image as the Compose file uses.
FROM kiroku-test:debian
RUN apt-get update && apt-get install -y --no-install-recommends postgresql \
    && install -d -o postgres -m 700 /var/lib/postgresql/data \
    && ln -s /usr/lib/postgresql/*/bin/initdb /usr/lib/postgresql/*/bin/postgres /usr/local/bin/
USER postgres
ENV PATH=/usr/local/bin:/usr/bin:/bin PGDATA=/var/lib/postgresql/data
STOPSIGNAL SIGINT
CMD set -e; if [ ! -e "$PGDATA/PG_VERSION" ]; then \
        echo "$POSTGRES_PASSWORD" | initdb --username "$POSTGRES_USER" --pwfile /dev/stdin --encoding UTF8; \
        echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres; \
        echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"; \
    fi; exec postgres -c listen_addresses='*'

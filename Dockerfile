ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# The agent's commands run in this image too, so add the tools that they need.
FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home kiroku \
    && install -d -o kiroku -m 700 /data
COPY --from=build /src/target/release/kiroku /usr/local/bin/
USER kiroku
WORKDIR /home/kiroku
ENV KIROKU_HOME=/data
VOLUME /data
EXPOSE 8742
HEALTHCHECK CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8742/readyz"]
ENTRYPOINT ["tini", "--", "kiroku"]
CMD ["serve", "--listen", "0.0.0.0:8742"]

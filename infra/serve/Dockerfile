# From the repository's root: docker build -f infra/serve/Dockerfile -t wadi .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin wadi

FROM debian:bookworm-slim
# A container's health check runs inside it, which is what curl is for.
# Debian drops the versions that it has replaced, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /data
COPY --from=build /src/target/release/wadi /usr/local/bin/wadi
USER 65532:65532
# Left alone, the allocator keeps an arena for each thread, and each keeps what large requests freed.
ENV GLIBC_TUNABLES=glibc.malloc.arena_max=2
EXPOSE 7420 9092
ENTRYPOINT ["wadi", "serve", "--listen", "0.0.0.0:7420"]

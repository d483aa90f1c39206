# From the top of the repository: docker build --file deploy/Dockerfile --tag collector .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# For --version: --build-arg COLLECTOR_COMMIT=$(git rev-parse --short=12 HEAD)
ARG COLLECTOR_COMMIT
RUN cargo build --release --locked

# libpfm4 is loaded at run time, for the CPU vendors' event names, so the image has glibc.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libpfm4 ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/collector /usr/local/bin/collector
EXPOSE 9783
ENTRYPOINT ["/usr/local/bin/collector"]
CMD ["serve", "--listen=:9783"]

# Build from the root of the repository: docker build --file deploy/Dockerfile --tag collector .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# To show the commit in --version, pass:
#   --build-arg COLLECTOR_COMMIT=$(git rev-parse --short=12 HEAD)
ARG COLLECTOR_COMMIT
RUN cargo build --release --locked
# The kernel's event tables, with their licence, the GPL version 2. They come from Debian's kernel source.
RUN apt-get update && cargo xtask event-tables /tables

# The image needs glibc, because libpfm4 is loaded at run time to resolve CPU vendors' event names.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libpfm4 ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /tables/usr/share /usr/share
COPY --from=build /source/target/release/collector /usr/local/bin/collector
EXPOSE 9783
ENTRYPOINT ["/usr/local/bin/collector"]
CMD ["serve", "--listen=:9783"]

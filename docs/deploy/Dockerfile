# From the top of a checkout: docker build --file docs/deploy/Dockerfile --tag taskyard .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked \
    && sh docs/deploy/make-root target/release/taskyard /image \
    && chown 65532:65532 /image/var/lib/taskyard

# A worker's image is one that has its commands' programs, and the binary. Build it with --target worker.
FROM python:3.13-slim-bookworm AS worker
COPY --from=build /image/usr/local/bin/taskyard /usr/local/bin/
COPY examples/export /app
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/taskyard"]
CMD ["worker", "--config", "/app/taskyard.toml"]

FROM scratch AS server
COPY --from=build /image /
# With no tokens configured, the server refuses to listen here.
ENV PATH=/usr/local/bin \
    TASKYARD_LISTEN=0.0.0.0:50051 \
    TASKYARD_DATA_DIR=/var/lib/taskyard
USER 65532:65532
EXPOSE 50051
ENTRYPOINT ["/usr/local/bin/taskyard"]
CMD ["serve"]

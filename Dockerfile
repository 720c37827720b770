FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked --bin steadfast \
    && cp target/dist/steadfast /steadfast

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /steadfast /usr/local/bin/
RUN install -d -m 700 -o 65532 -g 65532 /var/lib/steadfast
USER 65532:65532
# Settings are read from /etc/steadfast/steadfast.toml, and the usage record is kept in /var/lib/steadfast.
ENV STEADFAST_LISTEN=0.0.0.0:8484 XDG_CONFIG_HOME=/etc XDG_STATE_HOME=/var/lib
EXPOSE 8484
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["steadfast", "health"]
ENTRYPOINT ["steadfast"]
CMD ["serve"]

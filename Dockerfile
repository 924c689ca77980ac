# Any Debian-like image with Rust 1.100 and a C compiler.
ARG BUILDER=rust:1.100-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# With --target, the static linking applies to the binary and not to build scripts.
RUN --mount=type=cache,target=/cache \
    target="$(rustc --print host-tuple)" \
 && RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo build --locked --release --package sparkquota --target "$target" --target-dir /cache \
 && cp "/cache/$target/release/sparkquota" /sparkquota

FROM scratch
COPY --from=build /sparkquota /sparkquota
USER 65532:65532
ENTRYPOINT ["/sparkquota"]

# The one image: the binary, the libraries that it links, and the public CAs. It has no shell.
#   docker build --file deploy/Dockerfile --tag portcullis .
ARG RUST_IMAGE=rust:1-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package portcullis
RUN set -eu; \
    mkdir -p /image/usr/local/bin /state/portcullis; \
    cp target/release/portcullis /image/usr/local/bin/; \
    libraries=$(ldd target/release/portcullis | grep -o '/[^ ]*'); \
    for file in $libraries /etc/ssl/certs/ca-certificates.crt; do \
        mkdir -p "/image${file%/*}"; \
        cp -L "$file" "/image$file"; \
    done; \
    chmod 0770 /state/portcullis

FROM scratch
COPY --from=build /image/ /
# A new volume takes this folder's owner and mode, so any user of the group can keep state in one.
COPY --from=build --chown=65532:65532 /state/ /var/lib/
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["portcullis"]
CMD ["--help"]

ARG VAULT_IMAGE=hashicorp/vault:2.0.1
FROM ${VAULT_IMAGE}
USER root
# A program with a file capability cannot start once all capabilities are dropped. A copy has none.
RUN mkdir /unprivileged && cp /bin/vault /unprivileged/vault
USER 65532:65532

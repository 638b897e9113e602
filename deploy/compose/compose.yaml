# The reference deployment. ./up starts it, and docs/compose.md explains it.
name: portcullis

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  pids_limit: 256
  mem_limit: 512m
  cpus: 1
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "2" }

x-gate: &gate
  <<: *confined
  image: portcullis:local
  pull_policy: never
  environment:
    PORTCULLIS_CONFIG: /etc/portcullis/portcullis.toml

x-python: &python
  context: demo
  dockerfile: python.Dockerfile
  args:
    PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.13-slim}

services:
  # The sandbox. Put your own image and command here, and keep the rest.
  agent:
    <<: *confined
    build: *python
    # As process 1, `timeout` cannot be stopped from inside, and all else ends with it.
    entrypoint: [timeout, --signal=KILL, "300"]
    command: [python3, /demo/agent.py]
    restart: "no"
    user: "1001:1001"
    security_opt:
      - no-new-privileges:true
      - seccomp=../profiles/seccomp.json
      - apparmor=portcullis-agent
    pids_limit: 128
    memswap_limit: 512m
    shm_size: 16m
    tmpfs:
      - /tmp:rw,noexec,nosuid,nodev,size=64m,mode=1777
    working_dir: /tmp
    environment:
      HOME: /tmp
      HTTP_PROXY: http://172.30.0.10:8888
      HTTPS_PROXY: http://172.30.0.10:8888
      http_proxy: http://172.30.0.10:8888
      https_proxy: http://172.30.0.10:8888
      PORTCULLIS_SOCKET: /run/portcullis/mediator.sock
    volumes:
      - mediator-socket:/run/portcullis:ro
    networks: [agent-egress]
    # Nothing listens there. Left to itself, an older Docker passes lookups to the host's resolver.
    dns: [127.0.0.1]
    depends_on: [proxy]

  proxy:
    <<: *gate
    command: [proxy]
    user: "65531:65532"
    restart: unless-stopped
    stop_grace_period: 15s
    sysctls:
      net.ipv4.ip_forward: 0
    volumes:
      - ./config:/etc/portcullis:ro
      - proxy-state:/var/lib/portcullis
      - link:/run/portcullis-link
    networks:
      agent-egress:
        ipv4_address: 172.30.0.10
      alerts:
      outside:
    depends_on:
      mediator: { condition: service_healthy }

  mediator:
    <<: *gate
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      args:
        RUST_IMAGE: ${RUST_IMAGE:-rust:1-bookworm}
    command: [mediator]
    user: "65532:65532"
    restart: unless-stopped
    stop_grace_period: 15s
    volumes:
      - ./config:/etc/portcullis:ro
      - mediator-state:/var/lib/portcullis
      - link:/run/portcullis-link
      - mediator-socket:/run/portcullis
    networks: [vault, alerts]
    healthcheck:
      test: [CMD, portcullis, session, list]
      interval: 2s
      retries: 30
    depends_on:
      vault-setup: { condition: service_completed_successfully }
      receiver: { condition: service_started }

  # Makes the signing key, and leaves the mediator a token that can do little but sign with it.
  vault-setup:
    <<: *gate
    command: [vault-setup, --apply]
    user: "65532:65532"
    environment:
      HOME: /vault-home
      PORTCULLIS_CONFIG: /etc/portcullis/portcullis.toml
    volumes:
      - ./config:/etc/portcullis:ro
      - mediator-state:/var/lib/portcullis
      - vault-home:/vault-home:ro
    networks: [vault]
    depends_on:
      vault: { condition: service_healthy }

  # A development server, all in memory. It generates a root token at each start and keeps it in its
  # home, for vault-setup, which therefore is the same user. Its standard output would show that token.
  vault:
    <<: *confined
    build:
      context: demo
      dockerfile: vault.Dockerfile
      args:
        VAULT_IMAGE: ${VAULT_IMAGE:-hashicorp/vault:2.0.1}
    entrypoint: [sh, -c, "exec /unprivileged/vault server -dev -dev-listen-address=0.0.0.0:8200 -log-level=warn >/dev/null"]
    user: "65532:65532"
    environment:
      HOME: /vault-home
    volumes:
      - vault-home:/vault-home
    networks: [vault]
    healthcheck:
      test: [CMD-SHELL, test -s /vault-home/.vault-token]
      interval: 2s
      retries: 30

  # Stands in for your SOC, and prints each alert.
  receiver:
    <<: *confined
    build: *python
    command: [python3, /demo/receiver.py]
    user: "65534:65534"
    restart: unless-stopped
    stop_signal: SIGINT
    networks: [alerts]

networks:
  agent-egress:
    internal: true
    driver_opts:
      # Else the host has an address here, and the agent can reach whatever the host serves.
      com.docker.network.bridge.inhibit_ipv4: "true"
    ipam:
      config:
        # Agents get the upper half, so none can take the proxy's address while it is down.
        - { subnet: 172.30.0.0/24, gateway: 172.30.0.1, ip_range: 172.30.0.128/25 }
  vault:
    internal: true
  alerts:
    internal: true
  outside:

volumes:
  proxy-state:
  mediator-state:
  mediator-socket:
    driver_opts: { type: tmpfs, device: tmpfs, o: "noexec,size=1m,uid=65532,gid=65532,mode=0755" }
  link:
    driver_opts: { type: tmpfs, device: tmpfs, o: "noexec,size=1m,uid=65532,gid=65532,mode=0750" }
  vault-home:
    driver_opts: { type: tmpfs, device: tmpfs, o: "noexec,size=1m,uid=65532,gid=65532,mode=0700" }

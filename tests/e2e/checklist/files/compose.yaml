x-sealed: &sealed
  read_only: true
  cap_drop: [ALL]
  pids_limit: 100
services:
  agent:
    <<: *sealed
    image: agent
    runtime: runsc
    entrypoint: timeout 300 agent
    user: "${AGENT_UID:-1001}:1001"
    security_opt: ["no-new-privileges:true", seccomp=strict.json, apparmor=agent]
    deploy: { resources: { limits: { cpus: "0.5", memory: 512M } } }
    tmpfs: /tmp:size=64m
    environment:
      - HTTP_PROXY=http://gate:8888
    networks: [inner]
  gate:
    image: portcullis
    command: serve --config /etc/gate/portcullis.toml
    volumes: [".:/etc/gate:ro"]
    networks: [inner, default]
  vault:
    image: vault
networks:
  inner:
    internal: true

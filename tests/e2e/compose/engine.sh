#!/usr/bin/env bash
# engine.sh FOLDER: a Docker engine at FOLDER/docker.sock, and an origin at 10.99.0.1 in its network.
# They have namespaces of their own with no way out, and every container ends with them.
set -euo pipefail
if (($$ != 1)); then
    exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi
folder=$1

# Docker writes to /run and /etc/docker whatever it is told.
mount -t tmpfs tmpfs /run
mkdir -p /etc/docker
mount -t tmpfs tmpfs /etc/docker
ip link set lo up
ip address add 10.99.0.1/32 dev lo
mkdir /run/origin
python3 -m http.server --directory /run/origin 80 &

# On Linux 6.11 and later, Debian 12's runsc takes every network for the host's, and refuses it.
cat >/etc/docker/daemon.json <<END
{"runtimes": {"runsc": {"path": "$(command -v runsc)", "runtimeArgs": ["--host-uds=open", "--ignore-cgroups", "--network=none"]}}}
END
dockerd --host "unix://$folder/docker.sock" --data-root /run/data --bridge none --dns 10.99.0.1 \
    --exec-opt native.cgroupdriver=cgroupfs &
wait

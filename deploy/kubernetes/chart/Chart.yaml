apiVersion: v2
name: portcullis
description: An allowlist proxy and a credential mediator on each node, for AI agents' pods
version: 0.1.0
appVersion: "0.1.0"
# From 1.31 on, a consistent list of one node's pods comes from the API server's cache.
kubeVersion: ">=1.31.0-0"

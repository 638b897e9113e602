# Gives the agent a kernel of its own. docs/compose.md says how to register the runtime.
services:
  agent:
    runtime: runsc

kind: Pod
metadata: { name: job, labels: { app: job } }
spec:
  runtimeClassName: gvisor
  automountServiceAccountToken: false
  restartPolicy: Never
  activeDeadlineSeconds: 300
  securityContext: { runAsUser: 1001, seccompProfile: { type: RuntimeDefault } }
  containers:
    - name: main
      resources: { limits: { cpu: 500m, memory: 512Mi } }
      securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
kind: NetworkPolicy
metadata: { name: sealed }
spec:
  podSelector: { matchLabels: { app: job } }
  policyTypes: [Egress]
  egress:
    - to: [{ podSelector: { matchLabels: { app: portcullis } } }]

{{- if .Values.cilium }}
{{- range $namespace, $_ := .Values.namespaces }}
---
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: {{ $.Release.Name }}-only
  namespace: {{ $namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  endpointSelector: {}
  ingress: [{}]
  egress:
    - toEndpoints:
        - matchLabels:
            k8s:io.kubernetes.pod.namespace: {{ $.Release.Namespace | quote }}
            {{- include "portcullis.labels" $ | nindent 12 }}
      toPorts:
        - ports: [{port: "8888", protocol: TCP}]
  # A deny beats the allows of every other policy, which a NetworkPolicy cannot do.
  egressDeny:
    - toEntities: [world, host, remote-node, kube-apiserver]
    - toEntities: [all]
      toPorts:
        - ports: [{port: "53", protocol: ANY}]
{{- end }}
{{- end }}

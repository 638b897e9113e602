apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels: {{- include "portcullis.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "portcullis.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # Only the mediator gets the token, which also logs in to Vault.
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        {{- if .Values.appArmor }}
        appArmorProfile: {type: RuntimeDefault}
        {{- end }}
      containers:
        - {{ include "portcullis.container" (dict "name" "proxy" "user" 65531 "Values" .Values) | indent 10 | trim }}
          ports:
            - {name: proxy, containerPort: 8888}
            - {name: proxy-health, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: proxy-health}
        # It has no readiness probe, or an outage of Vault would take the proxy out of its Service too.
        - {{ include "portcullis.container" (dict "name" "mediator" "user" 65532 "Values" .Values) | indent 10 | trim }}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- if .Values.secrets.mediator }}
            - {name: mediator-secrets, mountPath: /etc/portcullis-secrets/mediator, readOnly: true}
            {{- end }}
          ports:
            - {name: mediator-health, containerPort: 8889}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}
        - name: link
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: proxy-state
          emptyDir: {sizeLimit: {{ int .Values.stateMiB }}Mi}
        - name: mediator-state
          emptyDir: {sizeLimit: {{ int .Values.stateMiB }}Mi}
        - name: account
          projected:
            defaultMode: 0440
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
        {{- range $use, $name := .Values.secrets }}
        {{- if $name }}
        - name: {{ $use }}-secrets
          secret: {secretName: {{ $name | quote }}, defaultMode: 0440}
        {{- end }}
        {{- end }}

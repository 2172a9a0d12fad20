{{- if and .Values.broker.enabled .Values.broker.createStore .Release.IsInstall }}
{{- $broker := .Values.broker }}
{{- $ofBroker := dict "root" . "part" "broker" "values" $broker }}
{{- /* Labels of its own keep its pod out of the brokers' Services and disruption budget. */}}
{{- $this := dict "root" . "part" "store" }}
apiVersion: batch/v1
kind: Job
{{ include "strongroom.metadata" $this }}
spec:
  backoffLimit: 20
  template:
    metadata:
      labels:
        {{- include "strongroom.selector" $this | nindent 8 }}
      annotations: {{ toJson $broker.podAnnotations }}
    spec:
      {{- include "strongroom.pod" $ofBroker | nindent 6 }}
      restartPolicy: OnFailure
      securityContext:
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: create-store
          {{- include "strongroom.container" $ofBroker | nindent 10 }}
          args: [broker, create-store, --config, /strongroom/configuration/broker.toml]
          resources: {{ toJson $broker.resources }}
          volumeMounts:
            - { name: configuration, mountPath: /strongroom/configuration, readOnly: true }
      volumes:
        {{- include "strongroom.brokerConfiguration" $ofBroker | nindent 8 }}
{{- if .Values.networkPolicy }}
---
{{ include "strongroom.policy" (merge (dict "ingress" list) $this) }}
    {{- with $broker.postgresTo }}
    - { ports: [{ port: {{ int $broker.postgres.port }} }], to: {{ toJson . }} }
    {{- end }}
{{- end }}
{{- end }}

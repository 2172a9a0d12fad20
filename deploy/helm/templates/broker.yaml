{{- if .Values.broker.enabled }}
{{- $broker := .Values.broker }}
{{- $this := dict "root" . "part" "broker" "values" $broker }}
{{- $files := dict "broker.toml" (include "strongroom.brokerToml" $broker) }}
{{- with $broker.emulatedRoot }}{{ $_ := set $files "emulated-root.pem" . }}{{ end }}
{{- with $broker.postgres.ca }}{{ $_ := set $files "postgres-ca.pem" . }}{{ end }}
apiVersion: v1
kind: ConfigMap
{{ include "strongroom.metadata" $this }}
data:
  {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "strongroom.metadata" $this }}
spec:
  replicas: {{ int $broker.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "strongroom.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "strongroom.selector" $this | nindent 8 }}
      # The digest replaces the pods when their configuration changes.
      annotations: {{ merge (dict "checksum/configuration" (toJson $files | sha256sum)) $broker.podAnnotations | toJson }}
    spec:
      {{- include "strongroom.pod" $this | nindent 6 }}
      # A broker that has sent a refresh token waits up to 35 s to store its successor.
      terminationGracePeriodSeconds: 45
      securityContext:
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: broker
          {{- include "strongroom.container" $this | nindent 10 }}
          args: [broker, serve, --config, /strongroom/configuration/broker.toml, --log, {{ quote $broker.log }}]
          ports:
            {{- range $name, $port := $broker.ports }}
            - { name: {{ $name }}, containerPort: {{ int $port }} }
            {{- end }}
          # An upgrade may migrate the store before the broker listens.
          startupProbe:
            httpGet: { path: /healthz, port: operations }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: operations }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: operations }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $broker.resources }}
          volumeMounts:
            - { name: configuration, mountPath: /strongroom/configuration, readOnly: true }
            - { name: certificates, mountPath: /strongroom/certificates }
      volumes:
        {{- include "strongroom.brokerConfiguration" $this | nindent 8 }}
        - name: certificates
          emptyDir: { sizeLimit: 512Mi }
---
apiVersion: v1
kind: Service
{{ include "strongroom.metadata" (merge (dict "annotations" $broker.service.annotations) $this) }}
spec:
  type: {{ $broker.service.type }}
  selector:
    {{- include "strongroom.selector" $this | nindent 4 }}
  ports:
    - { name: admission, port: {{ int $broker.ports.admission }}, targetPort: admission }
---
apiVersion: v1
kind: Service
{{ include "strongroom.metadata" (merge (dict "suffix" "-owner") $this) }}
spec:
  selector:
    {{- include "strongroom.selector" $this | nindent 4 }}
  ports:
    - { name: owner, port: {{ int $broker.ports.owner }}, targetPort: owner }
    - { name: operations, port: {{ int $broker.ports.operations }}, targetPort: operations }
---
{{ include "strongroom.account" $this }}
---
{{ include "strongroom.budget" (merge (dict "components" (list "broker")) $this) }}
{{- if .Values.networkPolicy }}
{{- $hosts := $broker.admissionFrom }}
{{- range $name, $_ := .Values.launchers }}
{{- $labels := include "strongroom.selector" (dict "root" $ "part" (print "launcher-" $name)) | fromYaml }}
{{- $hosts = append $hosts (dict "podSelector" (dict "matchLabels" $labels)) }}
{{- end }}
{{- $ingress := list
  (dict "port" $broker.ports.admission "from" $hosts)
  (dict "port" $broker.ports.owner "from" $broker.ownerFrom)
  (dict "port" $broker.ports.operations "from" $broker.operationsFrom) }}
---
{{ include "strongroom.policy" (merge (dict "ingress" $ingress) $this) }}
    {{- with $broker.postgresTo }}
    - { ports: [{ port: {{ int $broker.postgres.port }} }], to: {{ toJson . }} }
    {{- end }}
    {{- with $broker.tokenServicesTo }}
    - { ports: [{ port: 443 }], to: {{ toJson . }} }
    {{- end }}
    {{- $asksForCertificates := and (not $broker.keyService.offline) (or $broker.keyService.url (not $broker.emulatedRoot)) }}
    {{- if and $asksForCertificates $broker.keyServiceTo }}
    {{- $url := urlParse $broker.keyService.url }}
    {{- $port := regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "http" | ternary 80 443) }}
    - { ports: [{ port: {{ $port }} }], to: {{ toJson $broker.keyServiceTo }} }
    {{- end }}
{{- end }}
{{- end }}

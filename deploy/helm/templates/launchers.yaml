{{- $broker := .Values.broker }}
{{- $ourBroker := dict "root" . "part" "broker" }}
{{- $components := list }}
{{- range $name, $given := .Values.launchers }}
{{- $components = append $components (print "launcher-" $name) }}
{{- $launcher := deepCopy $.Values.launcherDefaults }}
{{- /* Helm's own merge would pass over an empty list and a zero. */}}
{{- range $key, $value := $given }}
{{- $isMerged := and (kindIs "map" $value) (not (has $key (list "volume" "lastingVolumes" "seccompProfile"))) }}
{{- if $isMerged }}{{ $value = mergeOverwrite (get $launcher $key) $value }}{{ end }}
{{- $_ := set $launcher $key $value }}
{{- end }}
{{- $this := dict "root" $ "part" (print "launcher-" $name) "values" $launcher }}
{{- $brokers := $launcher.brokers }}
{{- if and $broker.enabled (not $brokers) }}
{{- $brokers = list (include "strongroom.address" (list (include "strongroom.name" $ourBroker) $broker.ports.admission)) }}
{{- end }}
{{- $lasting := $launcher.lastingVolumes }}
{{- $devices := dict }}
{{- range $launcher.devices }}{{ $_ := set $devices . 1 }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "strongroom.metadata" $this }}
spec:
  replicas: {{ int $launcher.replicas }}
  # An old pod is stopped only once a new one's enclave has been admitted, and has stayed so.
  minReadySeconds: 5
  strategy:
    rollingUpdate: { maxSurge: {{ int $launcher.surge }}, maxUnavailable: {{ eq (int $launcher.surge) 0 | ternary 1 0 }} }
  selector:
    matchLabels:
      {{- include "strongroom.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "strongroom.selector" $this | nindent 8 }}
      annotations: {{ toJson $launcher.podAnnotations }}
    spec:
      {{- include "strongroom.pod" $this | nindent 6 }}
      # 5 s before the signal, the drain, and then up to 32 s for lasting volumes and receipts.
      terminationGracePeriodSeconds: {{ add $launcher.drainSeconds 40 }}
      securityContext:
        supplementalGroups: {{ toJson $launcher.groups }}
        {{- if $lasting.claim }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
        seccompProfile: {{ toJson $launcher.seccompProfile }}
      containers:
        - name: launcher
          {{- include "strongroom.container" $this | nindent 10 }}
          args:
            - launch
            - /strongroom/build
            - --listen
            - {{ include "strongroom.address" (list $launcher.listenAddress $launcher.port) | quote }}
            - --ready-file
            - /strongroom/scratch/ready
            {{- if $lasting }}
            - --volumes
            - {{ $lasting.s3 | default "/strongroom/volumes" | quote }}
            {{- end }}
            - --drain
            - {{ int $launcher.drainSeconds }}s
            {{- range $brokers }}
            - --broker
            - {{ quote . }}
            {{- end }}
          {{- with $lasting.secret }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          env:
            - { name: TMPDIR, value: /strongroom/scratch }
            - { name: STRONGROOM_CACHE, value: /strongroom/scratch/cache }
          ports:
            - { name: callers, containerPort: {{ int $launcher.port }} }
          # The launcher restarts its own guest, so only a launcher that no longer listens is restarted.
          startupProbe:
            tcpSocket: { port: callers }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            tcpSocket: { port: callers }
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            exec: { command: [test, -e, /strongroom/scratch/ready] }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1
          resources: {{ mergeOverwrite (dict "limits" $devices) $launcher.resources | toJson }}
          volumeMounts:
            - { name: scratch, mountPath: /strongroom/scratch }
            {{- if $lasting.claim }}
            - { name: lasting, mountPath: /strongroom/volumes }
            {{- end }}
            {{- if $launcher.volume }}
            - { name: build, mountPath: /strongroom/build, readOnly: true }
            {{- end }}
      volumes:
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
        {{- with $lasting.claim }}
        - { name: lasting, persistentVolumeClaim: { claimName: {{ quote . }} } }
        {{- end }}
        {{- with $launcher.volume }}
        - {{ merge (dict "name" "build") . | toJson }}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "strongroom.metadata" (merge (dict "annotations" $launcher.service.annotations) $this) }}
spec:
  type: {{ $launcher.service.type }}
  # A client takes one address for one enclave, which has its sessions and volumes.
  sessionAffinity: ClientIP
  sessionAffinityConfig: { clientIP: { timeoutSeconds: 86400 } }
  selector:
    {{- include "strongroom.selector" $this | nindent 4 }}
  ports:
    - { name: callers, port: {{ int $launcher.port }}, targetPort: callers }
---
{{ include "strongroom.account" $this }}
{{- if $.Values.networkPolicy }}
---
{{ include "strongroom.policy" (merge (dict "ingress" (list (dict "port" $launcher.port "from" $launcher.callersFrom))) $this) }}
    {{- if $broker.enabled }}
    - ports: [{ port: {{ int $broker.ports.admission }} }]
      to: [{ podSelector: { matchLabels: {{ include "strongroom.selector" $ourBroker | fromYaml | toJson }} } }]
    {{- end }}
    {{- range $launcher.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- if $components }}
---
# Several launchers may be one fleet, so they share a budget.
{{ include "strongroom.budget" (dict "root" . "part" "launchers" "components" $components) }}
{{- end }}

{{/* Unless they say otherwise, these take a dict of `root` (the chart's context) and `part` ("broker" or "launcher-NAME"). */}}

{{- define "strongroom.name" -}}
{{- $name := printf "%s-%s" .root.Release.Name .part -}}
{{- if gt (len $name) 52 -}}
{{- fail (printf "%s is longer than 52 characters; shorten the release's or the launcher's name" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "strongroom.selector" -}}
app.kubernetes.io/name: strongroom
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end -}}

{{/* `suffix` tells two objects of one kind apart, and `annotations` is optional too. */}}
{{- define "strongroom.metadata" -}}
metadata:
  name: {{ include "strongroom.name" . }}{{ .suffix | default "" }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "strongroom.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* What the pods of both parts have in common. `values` are that part's. */}}
{{- define "strongroom.pod" -}}
serviceAccountName: {{ include "strongroom.name" . }}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .values.nodeSelector }}
tolerations: {{ toJson .values.tolerations }}
priorityClassName: {{ .values.priorityClassName | quote }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "strongroom.selector" . | nindent 8 }}
{{- with .root.Values.snpNodeLabel }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: {{ quote . }}, operator: {{ eq $.part "broker" | ternary "NotIn" "In" }}, values: ["true"] }
{{- end }}
{{- end -}}

{{- define "strongroom.container" -}}
image: {{ required (printf "the image of %s is required; build it from deploy/Containerfile" .part) .values.image | quote }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
lifecycle:
  # Lets the Service forget the pod before it stops listening.
  preStop: { sleep: { seconds: 5 } }
{{- end -}}

{{/* The volume with the broker's configuration, keys and password. `values` are the broker's. */}}
{{- define "strongroom.brokerConfiguration" -}}
{{- $broker := .values -}}
{{- $entries := concat (list $broker.keys.signing) $broker.keys.storage (empty $broker.issuer | ternary (list) $broker.keys.federation) -}}
{{- range $broker.webhooks }}{{ $entries = concat $entries (list .url) .keys }}{{ end -}}
- name: configuration
  projected:
    defaultMode: {{ 0440 }}
    sources:
      - configMap: { name: {{ include "strongroom.name" . }} }
      - secret:
          name: {{ required "broker.keys.secret is required: the Secret with the broker's keys" $broker.keys.secret | quote }}
          items:
            {{- range uniq $entries }}
            - { key: {{ quote . }}, path: {{ printf "keys/%s" . | quote }} }
            {{- end }}
      - secret:
          name: {{ required "broker.postgres.password.secret is required" $broker.postgres.password.secret | quote }}
          items: [{ key: {{ quote $broker.postgres.password.key }}, path: postgres-password }]
{{- end -}}

{{/* An account with no rights. */}}
{{- define "strongroom.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "strongroom.metadata" . }}
automountServiceAccountToken: false
{{- end -}}

{{/* A budget that lets one pod of all these `components` go at a time. */}}
{{- define "strongroom.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "strongroom.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ omit (include "strongroom.selector" . | fromYaml) "app.kubernetes.io/component" | toJson }}
    matchExpressions: [{ key: app.kubernetes.io/component, operator: In, values: {{ toJson .components }} }]
{{- end -}}

{{/* The start of a NetworkPolicy, up to its first egress rule, which is for DNS. `ingress` is a list of `port` and `from`. */}}
{{- define "strongroom.policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "strongroom.metadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "strongroom.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range .ingress }}
    {{- /* To Kubernetes, a rule with no peers means everyone. */}}
    {{- if .from }}
    - { ports: [{ port: {{ int .port }} }], from: {{ toJson .from }} }
    {{- end }}
    {{- end }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
{{- end -}}

{{/* Takes a list of a host and a port. */}}
{{- define "strongroom.address" -}}
{{- printf (contains ":" (first .) | ternary "[%s]:%d" "%s:%d") (first .) (int (last .)) -}}
{{- end -}}

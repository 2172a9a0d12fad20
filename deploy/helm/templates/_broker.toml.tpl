{{/* Takes the `broker` values. A JSON string or list of strings is valid TOML. */}}
{{- define "strongroom.brokerToml" -}}
version = 1
{{- if .emulatedRoot }}
kind = "emulated"
emulated_root = "emulated-root.pem"
{{- else }}
kind = "production"
{{- end }}
key = {{ printf "keys/%s" .keys.signing | toJson }}
other_keys = {{ toJson .keys.others }}

[listen]
{{- range $name, $port := .ports }}
{{ $name }} = {{ include "strongroom.address" (list $.listenAddress $port) | toJson }}
{{- end }}

[store]
{{- with .postgres }}
{{- $server := include "strongroom.address" (list (required "broker.postgres.host is required" .host) .port) }}
url = {{ printf "postgres://%s@%s/%s?sslmode=%s" (urlquery .user) $server (urlquery .database) .sslmode | toJson }}
password_file = "postgres-password"
{{- if .ca }}
ca = "postgres-ca.pem"
{{- end }}
{{- end }}
keys = [{{ range .keys.storage }}{{ printf "keys/%s" . | toJson }}, {{ end }}]

[key_service]
cache = "../certificates"
offline = {{ .keyService.offline }}
{{- with .keyService.url }}
url = {{ toJson . }}
{{- end }}

[minting]
networks = {{ toJson .minting.networks }}
{{- with .minting.hosts }}
hosts = {{ toJson . }}
{{- end }}
{{- if .issuer }}

[federation]
issuer = {{ toJson .issuer }}
keys = [{{ range .keys.federation }}{{ printf "keys/%s" . | toJson }}, {{ end }}]
{{- end }}

[limits]
enclaves = {{ int .limits.enclaves }}
unproven_connections = {{ int .limits.unprovenConnections }}
attestation_time = {{ toJson .limits.attestationTime }}
{{- range $name, $webhook := .webhooks }}

[webhooks.{{ toJson $name }}]
url_file = {{ printf "keys/%s" $webhook.url | toJson }}
keys = [{{ range $webhook.keys }}{{ printf "keys/%s" . | toJson }}, {{ end }}]
{{- if hasKey $webhook "deployments" }}
deployments = {{ toJson $webhook.deployments }}
{{- end }}
include = {{ toJson ($webhook.include | default list) }}
{{- end }}
{{- range $name, $owner := .owners }}

[owners.{{ toJson $name }}]
key = {{ toJson $owner.key }}
{{- if hasKey $owner "deployments" }}
deployments = {{ toJson $owner.deployments }}
{{- end }}
{{- if hasKey $owner "roles" }}
roles = { {{ range $index, $role := keys $owner.roles | sortAlpha }}{{ if $index }}, {{ end }}{{ toJson $role }} = {{ get $owner.roles $role | toJson }}{{ end }} }
{{- end }}
{{- with $owner.alsoOwns }}
also_owns = {{ toJson . }}
{{- end }}
{{- else }}
{{- fail "broker.owners is empty, so nobody could push or revoke; add an owner's public key" }}
{{- end }}
{{- with .leastPolicy }}

{{ . }}
{{- end }}
{{- end -}}

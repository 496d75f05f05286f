{{- $buffer := .Values.buffer }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "headpond.name" . }}
  labels: {{- include "headpond.labels" . | nindent 4 }}
data:
  sidecar: {{ .Files.Get "files/sidecar" | toJson }}
  prepare: {{ .Files.Get "files/prepare" | toJson }}
  config.toml: |
    size = "{{ include "headpond.mebibytes" $buffer.size }}M"
    mount = "/headpond/buffer"
    no-fuse = {{ not $buffer.fuse }}
    # Memory counts against the container that first touches it, which is to be the sidecar.
    prefault = {{ empty $buffer.volume }}
    {{- if $buffer.shared }}
    shared = true
    {{- end }}
    {{- with .Values.stageIn }}
    stage-in = {{ include "headpond.routes" . }}
    {{- end }}
    {{- with .Values.stageOut }}
    stage-out = {{ include "headpond.routes" . }}
    {{- end }}
    {{- if gt (int .Values.job.pods) 1 }}
    group = "/etc/headpond/hosts"
    secret-file = "/headpond/secret"
    transport = "grpc"
    replicas = "{{ int $buffer.replicas }}"
    replication = "{{ $buffer.replication }}"
    sync-timeout = "{{ int $buffer.syncTimeoutSeconds }}"
  hosts: |
    {{- range until (int .Values.job.pods) }}
    {{ $.Release.Name }}-{{ . }} address={{ $.Release.Name }}-{{ . }}.{{ include "headpond.name" $ }} port={{ int $.Values.peers.port }}
    {{- end }}
    {{- end }}
  {{- if $buffer.fuse }}
  # fusermount3 refuses a user who has no name.
  passwd: "job:x:{{ int .Values.job.user }}:{{ int .Values.job.group }}::/:/bin/sh\n"
  {{- end }}

{{- define "headpond.selector" -}}
app.kubernetes.io/name: headpond
app.kubernetes.io/instance: {{ .Release.Name | toJson }}
{{- end }}

{{- define "headpond.labels" -}}
{{ include "headpond.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | toJson }}
app.kubernetes.io/managed-by: {{ .Release.Service | toJson }}
{{- end }}

{{/* Of the Service, the ConfigMap and the Secret. */}}
{{- define "headpond.name" -}}
{{ .Release.Name }}-headpond
{{- end }}

{{- define "headpond.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | toJson }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Text for a command or a variable, in which Kubernetes would expand $(NAME). */}}
{{- define "headpond.literal" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{/* Empty unless the path is in the shared tree. */}}
{{- define "headpond.isShared" -}}
{{ regexFind "^[$](HEADPOND_SHARED|[{]HEADPOND_SHARED[}])(/|$)" . }}
{{- end }}

{{/* A list of {from, to} for the settings file. "./" keeps a name that starts with @ from meaning a manifest. */}}
{{- define "headpond.routes" -}}
{{- $routes := list }}
{{- range . }}
{{- $from := ternary .from (print "./" .from) (or (hasPrefix "/" .from) (include "headpond.isShared" .from | empty | not)) | replace ":" "\\:" }}
{{- $from = ternary (print $from "/") $from (hasSuffix "\\" $from) }}
{{- $routes = append $routes (printf "%s:%s" $from (replace ":" "\\:" .to)) }}
{{- end }}
{{- toJson $routes }}
{{- end }}

{{- define "headpond.mebibytes" -}}
{{ mul (regexFind "[0-9]+" . | atoi) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[MGT]i" .)) }}
{{- end }}

{{/* The sidecar's memory with this many pools. The state beside a pool is always in DRAM. */}}
{{- define "headpond.memory" -}}
{{- $size := include "headpond.mebibytes" .values.buffer.size | mul .pools }}
{{- add (include "headpond.mebibytes" .values.sidecar.memory) (div $size 50) (ternary $size 0 (empty .values.buffer.volume)) }}Mi
{{- end }}

{{- define "headpond.unprivileged" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{/* The sidecar and the application see these at the same paths. Takes the root and a mount propagation. */}}
{{- define "headpond.sharedMounts" -}}
{{- $values := (first .).Values -}}
- name: state
  mountPath: /headpond
  {{- if $values.buffer.fuse }}
  mountPropagation: {{ last . }}
  {{- end }}
{{- if $values.buffer.volume }}
- {name: pool, mountPath: /headpond-pool}
{{- end }}
{{- range $index, $storage := $values.storage }}
- {name: storage-{{ $index }}, mountPath: {{ toJson .mountPath }}, readOnly: {{ .readOnly | default false }}}
{{- end }}
{{- end }}

{{/* What the schema cannot say. */}}
{{- define "headpond.check" -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
{{- fail "the release's name is part of host names: start it with a letter, and use no dot" }}
{{- end }}
{{- if ge (int .Values.buffer.replicas) (int .Values.job.pods) }}
{{- fail "buffer.replicas are kept by other pods: set job.pods higher than that" }}
{{- end }}
{{- if gt (include "headpond.mebibytes" .Values.buffer.size | atoi) 8388608 }}
{{- fail "buffer.size can be 8Ti at most" }}
{{- end }}
{{- range .Values.storage }}
{{- if regexMatch "^/((headpond|headpond-pool|etc/headpond|opt/headpond)(/.*)?|etc|opt)?$" (clean .mountPath) }}
{{- fail (printf "storage at %q would be in the way of Headpond's own files: choose another mountPath" .mountPath) }}
{{- end }}
{{- end }}
{{- $routes := concat (.Values.stageIn | default list) (.Values.stageOut | default list) }}
{{- with .Values.buffer.spill }}
{{- if $.Values.buffer.replicas }}
{{- fail "buffer.spill cannot be used with buffer.replicas, which would lack the data that was spilled" }}
{{- end }}
{{- $routes = append $routes (dict "from" "." "to" . "verb" "spill") }}
{{- end }}
{{- range $route := $routes }}
{{- if and (not $.Values.buffer.shared) (or (include "headpond.isShared" .from) (include "headpond.isShared" .to)) }}
{{- fail "a path to stage begins with $HEADPOND_SHARED: set buffer.shared to true" }}
{{- end }}
{{- $isOut := hasPrefix "/" .to }}
{{- $path := ternary .to .from $isOut | clean }}
{{- $holder := dict "mountPath" "" }}
{{- range $.Values.storage }}
{{- if and (hasPrefix (print (clean .mountPath) "/") (print $path "/")) (gt (len .mountPath) (len $holder.mountPath)) }}
{{- $holder = . }}
{{- end }}
{{- end }}
{{- if not $holder.mountPath }}
{{- fail (printf "cannot %s %q: it is under no mountPath of storage. Add the volume that holds it there" (ternary "spill to" "stage" (hasKey . "verb")) $path) }}
{{- else if and $isOut $holder.readOnly }}
{{- fail (printf "cannot %s to %q: that storage is readOnly" (.verb | default "stage out") $path) }}
{{- end }}
{{- end }}
{{- end }}

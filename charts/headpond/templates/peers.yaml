{{- if gt (int .Values.job.pods) 1 }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "headpond.name" . }}
  labels: {{- include "headpond.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Pods need each other for stage-in, before they are ready.
  publishNotReadyAddresses: true
  selector: {{- include "headpond.selector" . | nindent 4 }}
  ports:
    - {name: peers, port: {{ int .Values.peers.port }}}
{{- if not .Values.peers.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "headpond.name" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "headpond.name" . }}
  labels: {{- include "headpond.labels" . | nindent 4 }}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $earlier | toJson }}
{{- end }}
{{- end }}

{{- include "headpond.check" . }}
{{- $job := .Values.job }}
{{- $buffer := .Values.buffer }}
{{- $hasPeers := gt (int $job.pods) 1 }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | toJson }}
  labels: {{- include "headpond.labels" . | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ int $job.pods }}
  parallelism: {{ int $job.pods }}
  backoffLimitPerIndex: {{ int $job.retries }}
  maxFailedIndexes: 0
  # A pod's replacement has its name, so it must not start while that one is staging out.
  podReplacementPolicy: Failed
  {{- with $job.deadlineSeconds }}
  activeDeadlineSeconds: {{ int . }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "headpond.labels" . | nindent 8 }}
      annotations: {{ merge (dict "kubectl.kubernetes.io/default-container" "application") ($job.annotations | default dict) | toJson }}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: {{ int $job.graceSeconds }}
      automountServiceAccountToken: false
      # Their variables could be taken for Headpond's settings.
      enableServiceLinks: false
      {{- if $hasPeers }}
      subdomain: {{ include "headpond.name" . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $job.nodeSelector }}
      tolerations: {{ toJson $job.tolerations }}
      {{- if $job.affinity }}
      affinity: {{ toJson $job.affinity }}
      {{- else if $buffer.replicas }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "headpond.selector" . | nindent 20 }}
      {{- end }}
      securityContext:
        runAsNonRoot: {{ ne (int $job.user) 0 }}
        runAsUser: {{ int $job.user }}
        runAsGroup: {{ int $job.group }}
        {{- if $buffer.volume }}
        fsGroup: {{ int $job.group }}
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: headpond
          {{- include "headpond.image" . | nindent 10 }}
          restartPolicy: Always
          command: [/bin/sh, /etc/headpond/sidecar]
          env:
            - {name: POD_INDEX, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}
            - {name: POD_FAILURES, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-index-failure-count']"}}}
            - {name: POD_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: JOB_UID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}}
            - {name: PEER_WAIT_SECONDS, value: "{{ int .Values.peers.waitSeconds }}"}
            - {name: REPLICAS, value: "{{ int $buffer.replicas }}"}
            - {name: HEADPOND_CONFIG, value: /etc/headpond/config.toml}
            - {name: HEADPOND_RUNTIME_DIR, value: /headpond/run}
            - {name: HEADPOND_NODE, value: "{{ .Release.Name }}-$(POD_INDEX)"}
            - {name: HEADPOND_LISTEN, value: $(POD_ADDRESS)}
            - {name: HEADPOND_EXPAND, value: i=$(POD_INDEX)}
            # A pod that is run again has to replace what its first attempt staged out.
            - {name: HEADPOND_JOB, value: $(JOB_UID)-$(POD_FAILURES)}
            {{- if $buffer.volume }}
            - {name: HEADPOND_POOL, value: /headpond-pool/$(HEADPOND_NODE)-$(POD_UID).pool}
            {{- end }}
            {{- with $buffer.spill }}
            - {name: HEADPOND_SPILL, value: {{ print (replace "$" "$$" .) "/$(HEADPOND_NODE)-$(POD_UID)" | toJson }}}
            {{- end }}
          {{- if $hasPeers }}
          ports:
            - {name: peers, containerPort: {{ int .Values.peers.port }}}
          {{- end }}
          # Stage-in may take any time. There is no liveness probe, since its signal would end the buffer.
          startupProbe:
            exec: {command: [/bin/sh, -c, test -e /headpond/started]}
            periodSeconds: 1
            timeoutSeconds: 60
            failureThreshold: 100000000
          readinessProbe:
            exec: {command: [headpond, env, job]}
            periodSeconds: 10
            timeoutSeconds: 60
          resources:
            {{- $pools := add1 $buffer.replicas }}
            requests:
              cpu: {{ toJson .Values.sidecar.cpuRequest }}
              memory: {{ include "headpond.memory" (dict "values" .Values "pools" $pools) }}
            limits:
              cpu: {{ toJson .Values.sidecar.cpuLimit }}
              {{- /* After a loss, a pod holds one replica more. */}}
              memory: {{ include "headpond.memory" (dict "values" .Values "pools" (add $pools (min $buffer.replicas 1))) }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $buffer.fuse }}
            # Kubernetes lets no other container pass a mount on.
            privileged: true
            {{- else }}
            {{- include "headpond.unprivileged" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "headpond.sharedMounts" (list . "Bidirectional") | nindent 12 }}
            - {name: settings, mountPath: /etc/headpond, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- if $hasPeers }}
            - {name: secret, mountPath: /etc/headpond-secret, readOnly: true}
            {{- end }}
            {{- if $buffer.fuse }}
            - {name: settings, mountPath: /etc/passwd, subPath: passwd, readOnly: true}
            {{- end }}

        - name: prepare
          {{- include "headpond.image" . | nindent 10 }}
          command: [/bin/sh, /etc/headpond/prepare]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: "1", memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
            {{- include "headpond.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /headpond, readOnly: true}
            - {name: settings, mountPath: /etc/headpond, readOnly: true}
            - {name: programs, mountPath: /programs}

      containers:
        {{- with .Values.application }}
        - name: application
          image: {{ toJson .image }}
          command: [/opt/headpond/bin/headpond, exec, job, --stop, --]
          args:
            {{- range .command }}
            - {{ include "headpond.literal" . }}
            {{- end }}
          workingDir: {{ .workingDir | default "" | toJson }}
          env:
            {{- range $name, $value := .env }}
            - {name: {{ toJson $name }}, value: {{ include "headpond.literal" $value }}}
            {{- end }}
            - {name: HEADPOND_RUNTIME_DIR, value: /headpond/run}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .resources }}
          securityContext: {{- include "headpond.unprivileged" $ | nindent 12 }}
          volumeMounts:
            {{- include "headpond.sharedMounts" (list $ "HostToContainer") | nindent 12 }}
            - {name: programs, mountPath: /opt/headpond, readOnly: true}
        {{- end }}

      volumes:
        - {name: state, emptyDir: {medium: Memory}}
        - {name: programs, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - {name: settings, configMap: {name: {{ include "headpond.name" . }}}}
        {{- if $hasPeers }}
        - name: secret
          secret:
            secretName: {{ .Values.peers.existingSecret | default (include "headpond.name" .) | toJson }}
            items: [{key: secret, path: secret}]
        {{- end }}
        {{- with $buffer.volume }}
        - {{ merge (dict "name" "pool") . | toJson }}
        {{- end }}
        {{- range $index, $storage := .Values.storage }}
        - {{ merge (dict "name" (print "storage-" $index)) .volume | toJson }}
        {{- end }}

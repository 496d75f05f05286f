# docs/kubernetes.md explains these, and values.schema.json checks them.

# Headpond's own image, from charts/image/build. The tag defaults to the chart's appVersion.
image:
  repository: localhost/headpond
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

application:
  image: ""
  # With its arguments. It replaces the image's entry point, and nothing in it is expanded.
  command: []
  env: {}
  workingDir: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

job:
  pods: 1
  # How often each pod may be replaced, after a failure or an eviction.
  retries: 0
  # The time that an evicted pod has, for the application to end and for stage-out.
  graceSeconds: 300
  # For the whole Job. 0 is no limit.
  deadlineSeconds: 0
  user: 65534
  group: 65534
  annotations: {}
  nodeSelector: {}
  tolerations: []
  # With replicas, the default prefers a different node for each pod.
  affinity: {}

buffer:
  size: 1Gi
  # Where the pool is, as one of Kubernetes' volume sources. The default is DRAM.
  volume: {}
  # Also serves programs that the preload cannot. It makes the sidecar privileged.
  fuse: false
  # Adds $HEADPOND_SHARED, a directory tree that all the pods see.
  shared: false
  # A directory on storage, for what does not fit in the pool.
  spill: ""
  replicas: 0
  replication: pessimistic
  syncTimeoutSeconds: 30

# What the pods stage from and to, each as {mountPath, readOnly, volume}.
storage: []
# Each as {from, to}. %i is the pod's index, and %% is %. A path in the buffer may begin with $HEADPOND_SHARED.
stageIn: []
stageOut: []

peers:
  port: 7400
  # How long a pod waits for the others to start.
  waitSeconds: 600
  # A Secret of yours whose key "secret" has at least 16 bytes. By default the chart makes one.
  existingSecret: ""

sidecar:
  cpuRequest: 100m
  cpuLimit: "2"
  # On top of what the pool and the replicas take of the DRAM.
  memory: 256Mi

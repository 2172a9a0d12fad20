# docs/kubernetes.md explains how these fit together. values.schema.json refuses unknown keys.

imagePullSecrets: []

# Lists whose names end in From or To hold NetworkPolicy peers. An empty list lets nothing through.
networkPolicy: true

broker:
  enabled: true
  # Required: the `broker` target of deploy/Containerfile, in your registry.
  image: ""
  replicas: 2
  # Whether an install, and never an upgrade, runs a Job that makes the store in an empty database.
  createStore: true

  # Required: each owner's public key, such as  alice: { key: "ed25519:…", deployments: [acme] }
  # In place of `deployments`, which limits an owner to them, `alsoOwns` shares deployments that others first pushed.
  # In place of both, `roles` gives only some rights, such as  roles: { push: [acme], audit: ["*"] }
  owners: {}
  # The tables [policy] and [waivers] of broker.toml, as TOML. They hold for every deployment.
  leastPolicy: ""
  # Told of requests that wait for approval. `url` and `keys` name entries of keys.secret, such as
  #   oncall: { url: oncall.url, keys: [oncall.key], deployments: [acme] }
  # Let them through with `tokenServicesTo`.
  webhooks: {}

  keys:
    # Required: a Secret that you make. The chart never handles a private key.
    secret: ""
    # Entries of that Secret. The first storage key encrypts.
    signing: broker.key
    storage: [storage.key]
    # Read only if `issuer` is set. The first signs.
    federation: [federation.key]
    # Public keys to publish beside the signing key during a rotation.
    others: []

  postgres:
    # Required.
    host: ""
    port: 5432
    database: strongroom
    user: strongroom
    sslmode: require
    # PEM, to trust in place of Mozilla's roots.
    ca: ""
    # The Secret's name is required.
    password: { secret: "", key: password }

  keyService:
    # A mirror of AMD's service.
    url: ""
    offline: false

  # Which token services owners may make the broker dial. With no `hosts`, any name will do.
  minting: { networks: [public], hosts: [] }
  # The URL to issue federated tokens as.
  issuer: ""

  # An emulator's root certificate, as PEM. It makes an emulated broker, which refuses hardware builds.
  emulatedRoot: ""

  limits: { enclaves: 10000, unprovenConnections: 1024, attestationTime: 30s }
  log: info

  # "::" on a cluster with IPv6.
  listenAddress: 0.0.0.0
  ports: { admission: 7440, owner: 7441, operations: 7442 }
  # Of the admission port alone. The other two stay inside the cluster.
  service: { type: ClusterIP, annotations: {} }

  # This release's launchers are always let in.
  admissionFrom: []
  ownerFrom: []
  operationsFrom: []
  postgresTo:
    - namespaceSelector: {}
    - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
  keyServiceTo:
    - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
  # On port 443. Minted secrets need this, unless the broker leases its own JWT.
  tokenServicesTo: []

  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 1Gi }
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  priorityClassName: ""

# One entry for each deployment, such as  acme: { image: "registry.example/acme:7" }
# An entry takes any key of launcherDefaults. Maps are merged with the default, and other values replace it.
launchers: {}

launcherDefaults:
  # Required: the `deployment` target of deploy/Containerfile, or its `launcher` target together with `volume`.
  image: ""
  # A volume source that holds the build's folder, such as  persistentVolumeClaim: { claimName: acme }
  volume: {}
  # Where lasting volumes are stored: `s3` (s3://BUCKET/PREFIX) with the `secret` that holds AWS_ACCESS_KEY_ID and the
  # other variables, or the name of a `claim` that all of this launcher's pods can write at once.
  lastingVolumes: {}
  replicas: 2
  # Extra pods during an update. With 0, for a cluster with no SNP node to spare, one pod at a time is missing instead.
  surge: 1
  # How long calls in flight may go on in a pod that is stopped. Make it longer than your tools' and agents' time limits.
  drainSeconds: 60
  # HOST:PORT. Empty, this release's broker, or without one the build's [broker] urls.
  brokers: []

  listenAddress: 0.0.0.0
  port: 7700
  service: { type: ClusterIP, annotations: {} }

  callersFrom: []
  # NetworkPolicy rules for upstreams, and for brokers outside this release.
  egress:
    - to: [{ ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] } }]
      ports: [{ port: 443 }]

  # What a device plugin calls /dev/kvm, /dev/sev and /dev/vhost-vsock.
  # KubeVirt offers the last two only with its feature gates WorkloadEncryptionSEV and VSOCK.
  devices: [devices.kubevirt.io/kvm, devices.kubevirt.io/sev, devices.kubevirt.io/vhost-vsock]
  # Numbers of the node's groups that may open those devices.
  groups: []
  # The container runtimes' default profile refuses vsock sockets. QEMU applies a filter of its own.
  seccompProfile: { type: Unconfined }

  # For the manifest's default of 2 vCPUs and 2 GiB. Memory that a guest shares with its host is counted twice.
  resources:
    requests: { cpu: "2", memory: 3Gi }
    limits: { memory: 5Gi }
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  priorityClassName: ""

# The label, with the value "true", of nodes that can run SNP guests. Launchers run only there, and brokers never.
# Empty, neither is restricted.
snpNodeLabel: feature.node.kubernetes.io/cpu-security.sev.snp.enabled

# JITServer, watched by a sidecar that only reads packets and adds no hop. Under TLS it sees sizes
# and round trips, but no types.
# Needs Kubernetes 1.29 or later, and for NET_RAW a namespace of the Pod Security level `privileged`.
apiVersion: v1
kind: Service
metadata:
  name: jitserver
spec:
  selector:
    app.kubernetes.io/name: jitserver
  # A server caches each client's classes, so a JVM must keep coming to the same one.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP:
      timeoutSeconds: 86400
  ports:
    - name: jitserver
      port: 38400
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jitserver
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: jitserver
  policyTypes: [Ingress]
  ingress:
    # JVMs of this namespace. Add others by name, since JITServer authenticates nobody.
    - from:
        - podSelector: {}
      ports:
        - port: 38400
    # The namespace of your Prometheus.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 38701
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserver
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: jitserver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jitserver
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "38701"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: jitstatd
          image: jitstat-capture:latest
          imagePullPolicy: IfNotPresent
          # A native sidecar: it starts before JITServer and stops after it.
          restartPolicy: Always
          # No probe of any kind, so that JITServer's readiness never waits on this container's.
          env:
            - { name: JITSTATD_INTERFACE, value: any }
            - { name: JITSTATD_CAPTURE_PORT, value: "38400" }
            - { name: JITSTATD_METRICS, value: "0.0.0.0:38701" }
            - { name: JITSTATD_SNAPSHOT, value: /var/lib/jitstatd/snapshot.json }
            - { name: JITSTATD_EVERY, value: 10s }
            - { name: JITSTATD_RESUME, value: "true" }
            - { name: JITSTATD_LOG_FORMAT, value: json }
          ports:
            - name: metrics
              containerPort: 38701
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # jitstatd gives NET_RAW up as soon as its socket is open.
            capabilities: { drop: [ALL], add: [NET_RAW] }
          volumeMounts:
            - { name: statistics, mountPath: /var/lib/jitstatd }
      containers:
        - name: jitserver
          # It must be the same Java and OpenJ9 release as the JVMs run.
          image: docker.io/library/ibm-semeru-runtimes:open-21-jre
          command: [jitserver]
          ports:
            - name: jitserver
              containerPort: 38400
          # OpenJ9 has this health port from 0.44 on. For an older one, probe 38400.
          readinessProbe:
            tcpSocket: { port: 38600 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        # Outlives a restart of the container, but not the pod.
        - name: statistics
          emptyDir: {}

# Reads each node's packets, and so watches JITServers whose pods cannot have a sidecar, such as
# those of the Open Liberty operator and of OpenJ9's Helm chart.
apiVersion: v1
kind: Namespace
metadata:
  name: jitstat
  labels:
    # For the host's network and NET_RAW. The namespaces of JVMs and JITServers keep their level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jitstatd
  namespace: jitstat
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jitstatd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jitstatd
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "38701"
    spec:
      hostNetwork: true
      # If JITServer runs on nodes with a taint, add its tolerations.
      nodeSelector:
        kubernetes.io/os: linux
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: jitstatd
          image: jitstat-capture:latest
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            # No NetworkPolicy holds on the host's network, and a node's address may be public.
            # Once a firewall guards the port, set this to $(NODE_IP):38701 for Prometheus.
            - { name: JITSTATD_METRICS, value: "127.0.0.1:38701" }
            - { name: JITSTATD_INTERFACE, value: any }
            - { name: JITSTATD_CAPTURE_PORT, value: "38400" }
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
      volumes:
        # Outlives a restart of the container, but not the pod.
        - name: statistics
          emptyDir: {}

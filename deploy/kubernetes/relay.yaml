# JITServer behind jitstatd's relay, with TLS. It meets the Pod Security level `restricted`.
# Needs Kubernetes 1.29 or later, and:
#   kubectl create secret tls jitserver-tls --cert=cert.pem --key=key.pem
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
      # A number, since before Kubernetes 1.33 a name does not resolve to a native sidecar's port.
      targetPort: 38400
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
          image: jitstat:latest
          imagePullPolicy: IfNotPresent
          # A native sidecar: it starts before JITServer and stops after it.
          restartPolicy: Always
          args:
            - --listen=off
            - --relay=0.0.0.0:38400
            - --relay-tls-cert=/etc/jitserver-tls/tls.crt
            - --relay-tls-key=/etc/jitserver-tls/tls.key
            # With TLS here too, because JITServer listens on every address of the pod.
            - --upstream=127.0.0.1:38401
            - --upstream-root-certs=/etc/jitserver-tls/tls.crt
            - --metrics=0.0.0.0:38701
            - --snapshot=/var/lib/jitstatd/snapshot.json
            - --every=10s
            - --resume
            - --log-format=json
          ports:
            - name: relay
              containerPort: 38400
            - name: metrics
              containerPort: 38701
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 1
            failureThreshold: 30
          # JVMs come through this container, so the pod is of no use without it.
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          resources:
            # No CPU limit: a throttled relay would delay every query.
            requests: { cpu: 250m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/jitserver-tls, readOnly: true }
            - { name: statistics, mountPath: /var/lib/jitstatd }
      containers:
        - name: jitserver
          # It must be the same Java and OpenJ9 release as the JVMs run.
          image: docker.io/library/ibm-semeru-runtimes:open-21-jre
          command:
            - jitserver
            - -XX:JITServerPort=38401
            - -XX:JITServerSSLCert=/etc/jitserver-tls/tls.crt
            - -XX:JITServerSSLKey=/etc/jitserver-tls/tls.key
          # OpenJ9 has this health port from 0.44 on. For an older one, probe 38401.
          readinessProbe:
            tcpSocket: { port: 38600 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/jitserver-tls, readOnly: true }
      volumes:
        - name: tls
          secret:
            secretName: jitserver-tls
            defaultMode: 0440
        # Outlives a restart of the container, but not the pod.
        - name: statistics
          emptyDir: {}

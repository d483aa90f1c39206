apiVersion: v1
kind: Namespace
metadata:
  name: collector
  labels:
    # The baseline level allows neither hostPath volumes nor these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: collector
  namespace: collector
  labels:
    app.kubernetes.io/name: collector
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: collector
  updateStrategy:
    # No surge: two daemons on a node would compete for its counters.
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: collector
    spec:
      # Names come from the kubelet's log directories, so it never talks to the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: collector
          # Build deploy/Dockerfile, push it to your registry, and name it here.
          image: localhost/collector:0.1.0
          # No --state: nothing would release the pins on a node that the pod has left for good.
          args:
            - serve
            - --listen=:9783
            - --log-format=json
          ports:
            - name: metrics
              containerPort: 9783
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
            timeoutSeconds: 10
          # No CPU limit: a throttled daemon would be late to drain the kernel's tables.
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 256Mi
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN on nodes whose kernel.perf_event_paranoid is above 2.
              add: [BPF, PERFMON]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
            - name: container-logs
              mountPath: /var/log/containers
              readOnly: true
            # For the sockets of `collector pause`, which `kubectl exec` can run.
            - name: run
              mountPath: /run/collector
      volumes:
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: pod-logs
          hostPath:
            path: /var/log/pods
            type: Directory
        - name: container-logs
          hostPath:
            path: /var/log/containers
            type: Directory
        - name: run
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi

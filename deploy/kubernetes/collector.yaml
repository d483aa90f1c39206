# Generated from deploy/helm/collector by `cargo xtask manifest`. Replace localhost/ in the image's
# name with your registry.
apiVersion: v1
kind: Namespace
metadata:
  name: collector
  labels:
    # The baseline Pod Security level allows neither hostPath volumes nor BPF and PERFMON.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "collector"
  labels:
    app.kubernetes.io/name: collector
value: 1000000
preemptionPolicy: Never
description: Keeps the collector daemon on nodes that are under pressure.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: collector
  namespace: "collector"
  labels:
    app.kubernetes.io/name: collector
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: collector
  updateStrategy:
    # maxSurge is 0, because two daemons on one node would compete for its PMU counters.
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: collector
    spec:
      # The daemon gets names from the kubelet's log directories, and never calls the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "collector"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: collector
          image: "localhost/collector:0.2.0"
          imagePullPolicy: IfNotPresent
          # --state is not used, because nothing would release the pinned counters after the pod
          # has left a node for good.
          args:
            - serve
            - --listen=:9783
            - --log-format=json
            - --neighbours
            - --max-overhead=1%
          env:
            # The pod's own host name changes at each rollout.
            - name: COLLECTOR_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9783
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
              scheme: HTTP
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
              scheme: HTTP
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 96Mi
          securityContext:
            # In Kubernetes, added capabilities take effect only for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: ["BPF","PERFMON"]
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
            # Holds the socket for `collector pause`, which you can run with `kubectl exec`.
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

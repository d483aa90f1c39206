{{- if and .Values.cri.podLabels (not .Values.cri.socket) }}
{{- fail "only the container runtime knows a pod's labels: set cri.socket, or remove cri.podLabels" }}
{{- end }}
{{- if hasKey .Values.podLabels "app.kubernetes.io/name" }}
{{- fail "the DaemonSet selects its pods by app.kubernetes.io/name: remove it from podLabels" }}
{{- end }}
{{- if and (eq .Values.seccompProfile.type "Localhost") (not .Values.seccompProfile.localhostProfile) }}
{{- fail "the seccomp type Localhost needs a file: set seccompProfile.localhostProfile" }}
{{- end }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "collector.metadata" (list . dict) }}
spec:
  selector:
    matchLabels:
      {{- include "collector.label" . | nindent 6 }}
  updateStrategy:
    # maxSurge is 0, because two daemons on one node would compete for its PMU counters.
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0
  template:
    metadata:
      labels:
        {{- include "collector.label" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The daemon gets names from the kubelet's log directories, and never calls the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with include "collector.priorityClass" . }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: collector
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # --state is not used, because nothing would release the pinned counters after the pod
          # has left a node for good.
          args:
            - serve
            - --listen=:9783
            - --log-format=json
            {{- if .Values.neighbours }}
            - --neighbours
            {{- end }}
            {{- with .Values.maxOverhead }}
            - --max-overhead={{ . }}
            {{- end }}
            {{- with .Values.events }}
            - {{ print "--events=" (prepend . "cpu-clock" | uniq | join ",") | quote }}
            {{- end }}
            {{- with .Values.metrics }}
            - {{ print "--metrics=" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.store.enabled }}
            - --store=/var/lib/collector/store
            - --store-size={{ .Values.store.size }}
            - --store-age={{ .Values.store.age }}
            {{- end }}
            {{- with .Values.cri.socket }}
            - {{ print "--cri=/run/cri/" (base .) | quote }}
            {{- end }}
            {{- with .Values.cri.podLabels }}
            - {{ print "--pod-labels=" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.token.secretName }}
            - {{ print "--token-file=/etc/collector/token/" .Values.token.key | quote }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/etc/collector/tls/tls.crt
            - --tls-key=/etc/collector/tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # The pod's own host name changes at each rollout.
            - name: COLLECTOR_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 9783
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
              scheme: {{ $scheme }}
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
              scheme: {{ $scheme }}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # In Kubernetes, added capabilities take effect only for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: {{ toJson .Values.capabilities }}
            seccompProfile:
              {{- toYaml .Values.seccompProfile | nindent 14 }}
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
            {{- if .Values.store.enabled }}
            - name: store
              mountPath: /var/lib/collector
            {{- end }}
            {{- if .Values.cri.socket }}
            # The directory, because the runtime creates a new socket when it restarts. With this
            # propagation, the pod does not keep the mounts of other containers alive.
            - name: cri
              mountPath: /run/cri
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
            {{- range $key := list "token" "tls" }}
            {{- if (get $.Values $key).secretName }}
            - name: {{ $key }}
              mountPath: /etc/collector/{{ $key }}
              readOnly: true
            {{- end }}
            {{- end }}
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
        {{- if .Values.store.enabled }}
        - name: store
          hostPath:
            path: {{ quote .Values.store.hostPath }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.cri.socket }}
        - name: cri
          hostPath:
            path: {{ dir . | quote }}
            type: Directory
        {{- end }}
        {{- range $key := list "token" "tls" }}
        {{- with (get $.Values $key).secretName }}
        - name: {{ $key }}
          secret:
            secretName: {{ quote . }}
            defaultMode: 0400
        {{- end }}
        {{- end }}

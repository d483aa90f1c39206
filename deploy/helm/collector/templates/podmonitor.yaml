{{- if include "collector.isEnabled" (list . .Values.podMonitor "PodMonitor") -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "collector.metadata" (list . .Values.podMonitor) }}
spec:
  selector:
    matchLabels:
      {{- include "collector.label" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      honorLabels: true
      relabelings:
        # These name the workload that was counted. honorLabels alone would give the daemon's own
        # to every cgroup that is in no pod.
        - action: labeldrop
          regex: namespace|pod|container|endpoint
        # The node's name stays the same when the pod is replaced and its address changes.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: replace
          replacement: collector
          targetLabel: job
      {{- with .Values.token.secretName }}
      authorization:
        credentials:
          name: {{ quote . }}
          key: {{ quote $.Values.token.key }}
      {{- end }}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ required "Prometheus cannot verify the certificate: set tls.serverName to a name in it" $.Values.tls.serverName | quote }}
        ca:
          secret:
            name: {{ quote . }}
            key: ca.crt
      {{- end }}
{{- end }}

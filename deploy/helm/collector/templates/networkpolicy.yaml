{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "collector.metadata" (list . dict) }}
spec:
  podSelector:
    matchLabels:
      {{- include "collector.label" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        {{- toYaml .Values.networkPolicy.from | nindent 8 }}
      ports:
        - port: metrics
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}

{{- if include "collector.isEnabled" (list . .Values.rules "PrometheusRule") -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "collector.metadata" (list . .Values.rules) }}
spec:
  {{- .Files.Get "files/rules.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "collector.metadata" (list . .Values.dashboard) }}
data:
  collector.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}

{{- define "collector.name" -}}
{{- $name := ternary .Release.Name (printf "%s-collector" .Release.Name) (contains "collector" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* It is also the DaemonSet's selector, which cannot be changed. */}}
{{- define "collector.label" -}}
app.kubernetes.io/name: {{ include "collector.name" . }}
{{- end }}

{{/* Takes the root, and a section of the values that may have labels and annotations. */}}
{{- define "collector.metadata" -}}
{{- $root := index . 0 -}}
{{- $section := index . 1 -}}
metadata:
  name: {{ include "collector.name" $root }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "collector.label" $root | nindent 4 }}
    {{- with $section.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $section.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes the root, a section of the values, and a kind of the Prometheus Operator. */}}
{{- define "collector.isEnabled" -}}
{{- $enabled := toString (index . 1).enabled -}}
{{- $exists := (index . 0).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 2)) -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $exists) }}true{{ end -}}
{{- end }}

{{- define "collector.priorityClass" -}}
{{- if .Values.priorityClass.name -}}
{{- .Values.priorityClass.name -}}
{{- else if .Values.priorityClass.create -}}
{{- include "collector.name" . -}}
{{- end -}}
{{- end }}

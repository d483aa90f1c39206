{{- if and .Values.priorityClass.create (not .Values.priorityClass.name) -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "collector.priorityClass" . | quote }}
  labels:
    {{- include "collector.label" . | nindent 4 }}
value: {{ int .Values.priorityClass.value }}
preemptionPolicy: Never
description: Keeps the collector daemon on nodes that are under pressure.
{{- end }}

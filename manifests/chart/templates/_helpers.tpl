{{/* The plain manifests are rendered from this chart: run scripts/render-manifests after a change. */}}

{{- define "berth.labels" -}}
{{ dict "app.kubernetes.io/name" "berth" "app.kubernetes.io/instance" .Release.Name | toJson }}
{{- end }}

{{- define "berth.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* A JSON list. Both default names follow schedulerName, so that two releases share no profile. */}}
{{- define "berth.profiles" -}}
{{- if and .Values.schedulerName .Values.config.profiles }}
  {{- fail "set schedulerName or config.profiles, not both" }}
{{- end }}
{{- $name := .Values.schedulerName | default "berth" }}
{{- $autopilot := dict "schedulerName" (printf "%s-autopilot" $name) "requestRules" dict }}
{{- .Values.config.profiles | default (list (dict "schedulerName" $name) $autopilot) | toJson }}
{{- end }}

{{- define "berth.files" -}}
{{- $profiles := include "berth.profiles" . | fromJsonArray }}
{{- $config := dict "apiVersion" "berth.dev/v1" "kind" "Configuration" "profiles" $profiles }}
{{- merge (dict "config.yaml" (toYaml (merge $config .Values.config))) .Values.files | toJson }}
{{- end }}

{{/* Not empty if gangs are derived. Unless the values say, an upgrade keeps what the running Deployment has. */}}
{{- define "berth.derivesGangs" -}}
{{- if kindIs "bool" .Values.deriveGangs }}
  {{- ternary "yes" "" .Values.deriveGangs }}
{{- else if or .Release.IsInstall (lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name | toJson | contains "--derive-gangs") -}}
yes
{{- end }}
{{- end }}

{{/* This hash ends a ConfigMap's name, so a change rolls the pods and the old pods keep their old files. */}}
{{- define "berth.filesHash" -}}
{{ include "berth.files" . | sha256sum | trunc 10 }}
{{- end }}

{{- define "berth.podSettings" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "berth.containerSettings" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

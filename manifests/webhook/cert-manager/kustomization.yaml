# The webhook, with a certificate from cert-manager. It then needs no access to the API.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, certificate.yaml]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: berth-webhook, namespace: berth-system}
      spec:
        template:
          spec:
            automountServiceAccountToken: false
            containers:
              - name: webhook
                args:
                  - webhook
                  - --listen=0.0.0.0:10250
                  - --config=/etc/berth/config.yaml
                  - --tls-cert=/tls/tls.crt
                  - --tls-key=/tls/tls.key
                volumeMounts:
                  - {name: tls, mountPath: /tls, readOnly: true}
            volumes:
              - {name: tls, secret: {secretName: berth-webhook-tls}}
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: berth
        annotations: {cert-manager.io/inject-ca-from: berth-system/berth-webhook}
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: berth-webhook}
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: berth-webhook}

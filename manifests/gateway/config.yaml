apiVersion: berth.dev/v1
kind: Configuration
# Defaults for every Deployment, such as `stable-window: 2m`. docs/reference/gateway.md lists the keys.
gateway: {}

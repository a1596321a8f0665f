apiVersion: berth.dev/v1
kind: Configuration
# Defaults for every Deployment, such as `stable-window: 2m`. docs/autoscaling.md lists the keys.
gateway: {}

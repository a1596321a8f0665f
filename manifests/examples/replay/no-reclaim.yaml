apiVersion: berth.dev/v1
kind: Configuration
reclaim: never

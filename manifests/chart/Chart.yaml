apiVersion: v2
name: berth
description: A Kubernetes scheduler and preemption controller for urgent services beside batch and GPU jobs
version: 0.1.0
appVersion: 0.1.0

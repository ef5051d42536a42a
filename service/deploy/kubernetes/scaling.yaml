# Latency stays flat under load and the cores stay busy, so neither says when to add a replica. Lost depth does.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rerankd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rerankd}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric: {name: rerankd_load_shed_ratio}
        target: {type: Value, value: 100m}
  # The share swings from 0 to 1 over a small change in load, so it gives the direction and these give the step.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 30
      policies: [{type: Percent, value: 50, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Percent, value: 10, periodSeconds: 300}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rerankd
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rerankd

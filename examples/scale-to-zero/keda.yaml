# Runs one pod of the Deployment "mcp-workers" while rules.yml finds demand, and otherwise none.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mcp-workers
spec:
  scaleTargetRef:
    name: mcp-workers
  minReplicaCount: 0
  maxReplicaCount: 1 # nginx cannot tell apart pods that share a cluster IP
  pollingInterval: 5
  cooldownPeriod: 30
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: upstream:mcp_demand{upstream="workers"}
        threshold: '1'
        ignoreNullValues: 'false' # no figure is not the same as no demand

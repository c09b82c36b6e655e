# The MCP project's reference server stands in for yours.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-workers
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: mcp-workers }
  template:
    metadata:
      labels: { app: mcp-workers }
    spec:
      # The sleep below, and your longest call.
      terminationGracePeriodSeconds: 340
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: docker.io/library/node:22-slim
          command: [npx, --yes, '@modelcontextprotocol/server-everything@2026.8.31', streamableHttp]
          env:
            - { name: HOME, value: /tmp }
          ports:
            - { name: mcp, containerPort: 3001 }
          readinessProbe:
            tcpSocket: { port: mcp }
            periodSeconds: 2
          lifecycle:
            preStop:
              # DNS may name it for 30 s more, and then its sessions move. Many servers drop their
              # calls at SIGTERM, so this waits until no connection to port 3001 (0BB9) is open (01).
              # A client that only listens may keep it waiting until the grace period ends.
              exec:
                command:
                  - sh
                  - -c
                  - 'sleep 40; while grep -qs ":0BB9 [0-9A-F:]* 01 " /proc/net/tcp /proc/net/tcp6; do sleep 1; done'
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
---
# Headless, so that its name gives each pod's own address.
apiVersion: v1
kind: Service
metadata:
  name: mcp-workers
spec:
  clusterIP: None
  selector: { app: mcp-workers }
  ports:
    - { name: mcp, port: 3001 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mcp-workers
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: mcp-workers }

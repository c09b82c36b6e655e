# Edges, workers and Redis in the namespace "mcp"; docs/containers.md explains the timings.
# Build and push the repository's Dockerfile, name it under "images", and from this directory:
#
#     openssl rand -hex 32 > mcp.secret
#     kubectl apply -k .
#
# Clients connect to the Service mcp-edge, at /mcp. It needs Kubernetes 1.30 or later.

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mcp

resources:
  - namespace.yaml
  - edge.yaml
  - workers.yaml
  - redis.yaml

images:
  - name: mcp-edge
    newName: registry.example.com/mcp-edge
    newTag: '0.2.0'

secretGenerator:
  - name: mcp-edge
    files: [mcp.secret]

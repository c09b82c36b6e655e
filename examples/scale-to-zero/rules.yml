# Whether an upstream needs its server: a call waits or runs, or one has in the last 10 minutes.
# Listening streams do not count. While this is 0, ../alerts.yml does not miss the server.
groups:
  - name: nginx-mcp-demand
    interval: 5s
    rules:
      # Name only upstreams that scale to zero.
      - record: upstream:mcp_demand
        expr: |
          sum by (upstream) (max_over_time(nginx_mcp_queue_length{upstream="workers"}[10m]))
            + sum by (upstream) (nginx_mcp_server_calls or 0 * nginx_mcp_queue_length)
            + sum by (upstream) (increase(nginx_mcp_requests_total{outcome=~"passed|created|routed|recovered|notified|.*_routed"}[10m]))
            > bool 0

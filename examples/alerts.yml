# Prometheus alert rules for mcp_metrics; docs/metrics.md describes the figures.
# Shared figures are the same on every edge, so they take max(), not sum().
groups:
  - name: nginx-mcp
    rules:
      # Every other rule is blind while this one fires.
      - alert: McpScrapesFailing
        expr: up == 0 and on (job, instance) last_over_time(nginx_mcp_zone_capacity_bytes[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Prometheus cannot read the metrics of {{ $labels.instance }}'
          description: The page of targets in Prometheus gives the reason.

      - alert: McpStoreDown
        expr: nginx_mcp_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} cannot reach the Redis of {{ $labels.upstream }}'
          description: Sessions are not recovered or reaped, and caps count per edge.

      - alert: McpStoreSlow
        expr: |
          histogram_quantile(0.99, rate(nginx_mcp_store_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Redis is slow for {{ $labels.upstream }} on {{ $labels.instance }}'
          description: One operation in 100 takes over half of the default timeout.

      - alert: McpZoneNearlyFull
        # With Redis the zone is a cache, and being full loses no session.
        expr: |
          nginx_mcp_zone_used_bytes / nginx_mcp_zone_capacity_bytes > 0.9
            unless nginx_mcp_store_latency_seconds_count
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The zone of {{ $labels.upstream }} on {{ $labels.instance }} is nearly full'
          description: Raise size= in mcp_affinity, or sessions will be evicted.

      - alert: McpNoServerAvailable
        # Only an upstream of scale-to-zero/rules.yml has a figure for its demand.
        expr: |
          max without (server) (nginx_mcp_server_up * (nginx_mcp_server_drain == bool 0)) == 0
            unless on (upstream) upstream:mcp_demand == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'Every server of {{ $labels.upstream }} is down or drained'
          description: '{{ $labels.instance }} has nowhere to open a session.'

      - alert: McpServerNearSessionLimit
        expr: |
          max by (upstream, server) (nginx_mcp_sessions)
            / on (upstream) group_left max by (upstream) (nginx_mcp_server_session_limit) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.server }} of {{ $labels.upstream }} is near its session limit'
          description: Add a server, raise per_server or shorten mcp_idle_timeout.

      - alert: McpCallsFailing
        expr: |
          sum by (upstream) (rate(nginx_mcp_requests_total{outcome=~"server_unreachable|server_busy|server_timeout|server_failed|server_unlisted|server_remote|store_unavailable|recovery_failed|edge_failed|wrong_upstream|queue_full|queue_timeout|nginx_failed"}[5m]))
            / sum by (upstream) (rate(nginx_mcp_requests_total{outcome!="nginx_refused"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests to {{ $labels.upstream }} fail'
          description: A failed call gets status 200, so alerts on 5xx do not see it. The outcome nginx_failed points to auth_request.

      - alert: McpSessionsRefused
        expr: |
          sum by (upstream, outcome) (rate(nginx_mcp_requests_total{outcome=~"servers_full|servers_down|zone_full"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.upstream }} refuses new sessions: {{ $labels.outcome }}'

      - alert: McpRecoveriesFailing
        expr: sum by (upstream) (rate(nginx_mcp_recoveries_total{result="failed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Sessions of {{ $labels.upstream }} cannot be restored'
          description: The error log gives the reason for each.

      - alert: McpReapsFailing
        expr: sum by (upstream) (rate(nginx_mcp_reaps_total{result="failed"}[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: 'Ended sessions are left behind on the servers of {{ $labels.upstream }}'
          description: If the servers answer 401 or 403, set mcp_remember_headers.

      - alert: McpAuthKeysMissing
        expr: nginx_mcp_auth_keys == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has no keys of {{ $labels.issuer }}'
          description: Every token gets 503. The error log says why the keys cannot be fetched.

      # These two need mcp_call_metrics.
      - alert: McpToolFailing
        expr: |
          sum by (upstream, name) (rate(nginx_mcp_call_duration_seconds_count{method="tools/call", name!="other", result=~"tool_error|error"}[10m]))
            / (sum by (upstream, name) (rate(nginx_mcp_call_duration_seconds_count{method="tools/call"}[10m])) > 0.01) > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of calls to {{ $labels.name }} on {{ $labels.upstream }} fail'
          description: The access log has $mcp_result and $mcp_error_code for each call.

      - alert: McpToolSlow
        expr: |
          histogram_quantile(0.95, sum by (upstream, name, le) (rate(nginx_mcp_call_duration_seconds_bucket{method="tools/call"}[10m]))) > 50
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.name }} on {{ $labels.upstream }} is slow'
          description: One call in 20 is near or past the 60 s after which many clients give up.

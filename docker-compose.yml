# The proxy as a sidecar, with Prometheus and Grafana. See docs/deploy.md.
# For a link to the status page: docker compose exec steadfast steadfast status --page
name: steadfast

services:
  steadfast:
    build: .
    image: steadfast
    pull_policy: build
    restart: unless-stopped
    ports: ["127.0.0.1:8484:8484"]
    environment:
      STEADFAST_ROUTES__OLLAMA__URL: http://host.docker.internal:11434/v1
    env_file:
      - path: .env
        required: false
    volumes: ["usage:/var/lib/steadfast"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    # Longer than the `drain` setting, so that running answers finish.
    stop_grace_period: 70s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./config/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Read-only, with no account: there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/steadfast.json
    volumes:
      - ./config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  prometheus:
  usage:

# prometheus --config.file demo_agents/service/prometheus.yml \
#   --web.listen-address 127.0.0.1:9090 --storage.tsdb.path .loopsight/prometheus
global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [../../dashboards/alerts.yml]
scrape_configs:
  - job_name: support
    static_configs:
      - targets: ["127.0.0.1:9464", "127.0.0.1:9465"] # One for each worker.

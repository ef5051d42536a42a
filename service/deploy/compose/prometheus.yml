# ../prometheus/prometheus.yml, with the server's name in compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # The alerts on servers that are down find them by a job name that starts with "rerankd".
  - job_name: rerankd
    static_configs:
      - targets: ["rerankd:8080"]
